"""Listing and decoding the directories that `[mix]` names: backgrounds, impulse responses and distractors."""

from pathlib import Path

import pandas as pd

from fsl.errors import ShotcallerError
from fsl.files.discovery import list_audio_files
from fsl.sources.auxiliary import SPLIT_BY_SETTING
from fsl.sources.listing import Listing, build_file_table
from tasks.arguments import ArtifactRef
from tasks.decode import build_banks, hash_files
from tasks.sources import Source
from tasks.stage import PipelineContext


def list_auxiliary_sources(context: PipelineContext) -> dict[str, Source]:
    """Return a source for each of the settings in SPLIT_BY_SETTING that is set. Its one label is its split."""
    sources = {}
    for setting, split in SPLIT_BY_SETTING.items():
        path: Path | None = getattr(context.experiment.mix, setting)
        if path is None:
            continue
        if not path.exists():
            raise ShotcallerError(f"mix.{setting} names {path}, which does not exist.")
        root = path if path.is_dir() else path.parent
        names = [file.relative_to(root).as_posix() for file in list_audio_files([path])]
        sources[setting] = Source(Listing(root, build_file_table([(name, split, name, None) for name in names])))
    return sources


def decode_auxiliary_sources(
    context: PipelineContext, sources: dict[str, Source], sample_rate: int
) -> tuple[pd.DataFrame | None, list[ArtifactRef]]:
    """Decode `sources` at `sample_rate` Hz. Return their files, or None if there are none, and the banks.

    Each file has its `sha256` and `bank`, and an absolute `path`.
    """
    tables, banks = [], []
    for setting, source in sources.items():
        root = source.listing.root
        files = hash_files(context, root, source.listing.files)
        files, source_banks = build_banks(context, source, files, sample_rate, stage_name=f"decode {setting}")
        tables.append(files.assign(path=[str(root / path) for path in files.path]))
        banks += source_banks
    return (pd.concat(tables, ignore_index=True) if tables else None), banks
