"""Time every command, twice each, on a finished run; or, with `--shapes`, full runs on inputs of extreme shapes.

The ratio is 0.5 s over the time of `--help`. With `--baseline`, it instead times `run`, `teach`, `tag`, `compare` and
`report` beside another release. Each then has its own ratio, and `ratio` is that of `run demo`.
"""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.audio_fixtures import add_source_options
from benchmarks.process_monitor import ProcessMeasurement, measure_command, measure_megabytes, measure_run
from benchmarks.release_comparison import compare_releases
from fsl.machine import default_home
from fsl.runs import Run, find_run
from fsl.store import schemas

SAMPLE_RATE = 16_000
# Class count, files per class, seconds per file, and overrides. The audio is synthetic, so scores are ignored.
INPUT_SHAPES = {
    "40,000 tiny files": (20, 2_000, 0.1, []),
    "18 files of 30 minutes": (6, 3, 1_800, []),
    "500 classes": (500, 6, 0.5, ["mix.soundscapes={base_train=3000, novel_val=3000, novel_test=3000}"]),
    "1,000 episodes": (50, 8, 1, ["evaluation.episodes=1000"]),
}
SMALL_RUN_OVERRIDES = [
    "mix.recipe=paper",
    "encoders=logmel",
    "mix.soundscapes={base_train=1000, base_val=500, base_test=1000, novel_val=1000, novel_test=1000}",
    "training={features=256, max_steps=500}",
    "dfsl.max_steps=200",
    "logistic.negatives=100",
    "support={sizes=[1], conditions=['mono']}",
    "evaluation.episodes=20",
]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="latest")
    parser.add_argument("--home", type=Path, default=default_home())
    parser.add_argument("--shapes", action="store_true")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="another release's checkout, for the next options")
    add_source_options(parser)
    parser.add_argument("--large-run", type=Path, metavar="DIR", help="a run of that release, for compare and report")
    parser.add_argument("--repetitions", type=int, choices=range(1, 10), default=3, metavar="N", help="default: 3")


def run_benchmark(options: Namespace) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as working_directory:
        if options.baseline:
            times = compare_releases(
                options.baseline,
                Path(working_directory),
                esc50_root=options.esc50,
                large_run=options.large_run,
                overrides=options.set,
                repetition_count=options.repetitions,
            )
            return {**times, "ratio": times["run demo"]["ratio"]}
        results = (
            _measure_input_shapes(Path(working_directory))
            if options.shapes
            else _measure_commands(find_run(options.home, options.run), Path(working_directory))
        )
    return {**results, "ratio": 0.5 / measure_command("--help").seconds}


def _report_measurements(name: str, first: ProcessMeasurement, second: ProcessMeasurement) -> dict[str, object]:
    measurements: dict[str, object] = {
        "first": round(first.seconds, 2),
        "second": round(second.seconds, 2),
        "peak_mb": first.peak_megabytes,
    }
    print(name, measurements, flush=True)
    return measurements


def _measure_commands(source: Run, working_directory: Path) -> dict[str, object]:
    home, model = source.home, working_directory / "model"
    files = source.read_table(schemas.CATALOG, filters=schemas.build_filters(split="novel-test")).path[:5]
    examples = [source.make_renderer_spec().root / path for path in files]

    def build_commands(repetition: int) -> dict[str, list[object]]:
        return {
            "--help": ["--help"],
            "run, refused": ["run", "demo", "--set", "evaluation.episodes=1e12"],
            "run --dry-run": ["run", "paper", "--dry-run"],
            "runs": ["runs"],
            "advise": ["advise", source.id],
            "compare": ["compare", source.id, source.id],
            "report": ["report", source.id, "--out", working_directory / f"report{repetition}"],
            "export": ["export", source.id, working_directory / f"export{repetition}", "--limit", 20],
            "prune": ["prune"],
            "verify": ["verify"],
            "teach": [
                "teach",
                model,
                *["--from-run", source.id] * (not repetition),
                "--label",
                f"new{repetition}",
                *examples,
            ],
            "tag": ["tag", model, examples[0]],
        }

    return {
        name: _report_measurements(
            name,
            *(
                measure_command(*build_commands(repetition)[name], home=home, expect_failure="refused" in name)
                for repetition in range(2)
            ),
        )
        for name in build_commands(0)
    }


def _measure_input_shapes(working_directory: Path) -> dict[str, object]:
    results: dict[str, object] = {}
    for index, (name, (class_count, file_count, seconds, settings)) in enumerate(INPUT_SHAPES.items()):
        root, home = working_directory / f"sounds{index}", working_directory / f"home{index}"
        _write_tones(root, class_count, file_count, seconds)
        cold, cached = (
            measure_run("folder", [f"source.root={root}", *SMALL_RUN_OVERRIDES, *settings], home) for _ in range(2)
        )
        report = measure_command("report", "latest", "--out", working_directory / f"report{index}", home=home)
        stages = {stage["name"]: stage["seconds"] for stage in cold.run.record["stages"]}
        details = {"report": round(report.seconds, 2), "disk_mb": measure_megabytes(home), "stages": stages}
        results[name] = _report_measurements(name, cold, cached) | details
    return results


def _write_tones(root: Path, class_count: int, file_count: int, seconds: float) -> None:
    time = np.arange(round(min(seconds, 4) * SAMPLE_RATE)) / SAMPLE_RATE
    for label, hertz in enumerate(np.geomspace(100, 6_000, class_count)):
        (root / f"class{label}").mkdir(parents=True)
        for file_index in range(file_count):
            # A long file repeats a 1 s tone every 4 s.
            tone = 0.3 * np.sin(2 * np.pi * hertz * (1 + 0.02 * file_index / file_count) * time) * (time < 1)
            soundfile.write(
                root / f"class{label}" / f"{file_index}.wav", np.resize(tone, round(seconds * SAMPLE_RATE)), SAMPLE_RATE
            )
