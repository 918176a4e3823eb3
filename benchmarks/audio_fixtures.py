"""Audio fixtures and source options for the benchmarks."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import pandas as pd
import soundfile

from fsl.audio.reader import read_mono
from fsl.files.hashing import hash_file
from fsl.sources.decoded_cache import BANK_INDEX, SourceAudioReader, SourceFile, decode_files
from fsl.sources.demo import write_demo_sounds
from fsl.sources.directory import list_directory_source


def add_sounds_option(parser: ArgumentParser) -> None:
    parser.add_argument("--sounds", type=Path, help="a directory per class (default: the demo's synthetic sounds)")


def write_synthetic_sounds(output_directory: Path, rate: int, *, files_per_class: int = 4) -> Path:
    """Write `files_per_class` demo files of each class at `rate` Hz, so that no renderer resamples them."""
    output_directory.mkdir()
    write_demo_sounds(output_directory)
    for path in output_directory.glob("*/*.wav"):
        if int(path.stem) < files_per_class:
            soundfile.write(path, read_mono(path, rate), rate)
        else:
            path.unlink()
    return output_directory


def decode_sources(root: Path, cache_directory: Path, rate: int) -> tuple[pd.DataFrame, SourceAudioReader]:
    """Decode the class directories in `root` at `rate` Hz into `cache_directory`. Return the catalog and its reader."""
    files = list_directory_source(root).files
    files = files.assign(sha256=[hash_file(root / path) for path in files.path], bank="bank", source_id=files.index + 1)
    (cache_directory / "bank").mkdir(exist_ok=True)
    paths = dict(zip(files.sha256, map(SourceFile, root / files.path), strict=True))
    decode_files(cache_directory / "bank", files=paths, rate=rate, trim="spans")
    catalog = files.merge(BANK_INDEX.read_rows(cache_directory / "bank")).query("problem.isna()")
    return catalog, SourceAudioReader(catalog, root=root, banks=cache_directory, rate=rate)


def add_source_options(parser: ArgumentParser) -> None:
    parser.add_argument("--esc50", type=Path, help="a copy of ESC-50 (default: the demo's synthetic sounds)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a config key")


def get_source_overrides(options: Namespace) -> list[str]:
    source = ["source.kind=esc50", f"source.root={options.esc50.resolve()}"] if options.esc50 else ["source.kind=demo"]
    return [*source, "mix.recipe=paper", *options.set]
