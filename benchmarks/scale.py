"""Run the paper's number of clips end to end, and a tenth of it, with a cheap 512-dimensional encoder.

The ratio is the large run's time over the small one's, so lower is better.
"""

import shutil
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TypedDict

import pandas as pd

from benchmarks.audio_fixtures import add_source_options, get_source_overrides
from benchmarks.process_monitor import measure_megabytes, measure_run
from fsl.config.mix import MixConfig
from fsl.config.presets import PRESETS

# The planned soundscapes yield 2.19 clips each, and the paper's 2.23.
SOUNDSCAPE_COUNT_FACTOR = 1.02
# A tenth of the clips can't fill the paper's whole grid under `disjoint`.
SUPPORT_OVERRIDE = "support={sizes=[5, 10], conditions=['mono', 'poly']}"
ARTIFACT_KIND_BY_STAGE = {"decode": "bank", "embed": "embeddings", "train": "model", "evaluate": "evaluation"}


class ScaleResult(TypedDict):
    soundscapes: int
    clips: int
    seconds: float
    cached_seconds: float
    peak_mb: int
    disk_mb: int
    stages: dict[str, dict[str, float | None]]


def add_options(parser: ArgumentParser) -> None:
    add_source_options(parser)
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep both homes")
    parser.add_argument("--share", type=float, default=1.0, help="the large run's fraction of the paper's size")


def run_benchmark(options: Namespace) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = options.keep or Path(temporary_directory)
        # A HEAR module's entire package is hashed, so the module is copied to an empty directory.
        shutil.copy(Path(__file__).with_name("logmel_encoder.py"), temporary_directory)
        small, large = (
            _measure_scale(options, output_directory / name, fraction * options.share, Path(temporary_directory))
            for name, fraction in (("small", 0.1), ("large", 1.0))
        )
    return {"small": small, "large": large, "ratio": large["seconds"] / small["seconds"]}


def _measure_scale(options: Namespace, home: Path, fraction: float, module_directory: Path) -> ScaleResult:
    paper_counts = MixConfig.model_validate(PRESETS["paper"]["mix"]).soundscapes.model_dump()
    sizes = [
        f"mix.soundscapes.{split}={round(count * fraction * SOUNDSCAPE_COUNT_FACTOR)}"
        for split, count in paper_counts.items()
    ]
    settings = ["encoders=hear:logmel_encoder", SUPPORT_OVERRIDE, *sizes, *get_source_overrides(options)]
    cold, cached = (measure_run("folder", settings, home, working_directory=module_directory) for _ in range(2))
    stages: dict[str, dict[str, float | None]] = {}
    for stage in cold.run.record["stages"]:
        name = stage["name"].partition(" ")[0]
        disk_megabytes = measure_megabytes(home / "store" / ARTIFACT_KIND_BY_STAGE.get(name, name))
        stages[name] = {
            "seconds": stage["seconds"],
            "peak_mb": cold.peak_megabytes_by_stage.get(stage["name"]),
            "disk_mb": disk_megabytes,
        }
    print(pd.DataFrame(stages).T, flush=True)
    return {
        "soundscapes": sum(cold.run.experiment.mix.soundscapes.model_dump().values()),
        "clips": sum(cold.run.record["clips"].values()),
        "seconds": cold.seconds,
        "cached_seconds": cached.seconds,
        "peak_mb": cold.peak_megabytes,
        "disk_mb": measure_megabytes(home) - measure_megabytes(cached.run.path),
        "stages": stages,
    }
