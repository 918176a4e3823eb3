"""Timing the same commands in this release and in a checkout of another, alternately, each in homes of its own."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np
import soundfile

from benchmarks.process_monitor import ProcessMeasurement, measure_command, measure_run
from fsl.audio.reader import read_mono
from fsl.config.loading import load_experiment
from fsl.encoders.weights import resolve_encoder
from fsl.runs import Run
from fsl.store.artifacts import Store

TAGGED_SECONDS = 5
SAMPLE_RATE = 16_000
EXAMPLE_COUNT = 5


class CommandTimes(TypedDict):
    seconds: float
    baseline_seconds: float
    ratio: float


@dataclass(frozen=True)
class Release:
    """The source `checkout` to run, or None for the installed command, and the `directory` for its files."""

    checkout: Path | None
    directory: Path


def compare_releases(
    baseline_checkout: Path,
    working_directory: Path,
    *,
    esc50_root: Path | None,
    large_run: Path | None,
    overrides: Sequence[str],
    repetition_count: int,
) -> dict[str, CommandTimes]:
    """Return each command's times. An untimed call, which fills numba's cache, precedes the timed ones.

    Args:
        baseline_checkout: The other release's source directory.
        working_directory: An empty directory.
        esc50_root: A copy of ESC-50. Without it, `run esc50` is omitted, and the demo's run is used instead.
        large_run: The directory of a run that both releases can open, for `compare` and `report`.
        overrides: Settings for every run, each as KEY=VALUE.
        repetition_count: The number of calls of which the median is taken. `run esc50` is called once.
    """
    releases = [Release(None, working_directory / "current"), Release(baseline_checkout, working_directory / "base")]
    runs: dict[Release, Run] = {}

    def run_preset(preset: str, settings: Sequence[str], release: Release, index: int) -> ProcessMeasurement:
        home = release.directory / f"{preset}{index}"
        measurement = measure_run(preset, [*settings, *overrides], home, checkout=release.checkout)
        runs[release] = measurement.run
        return measurement

    time_command = partial(_time_alternately, releases)
    results = {"run demo": time_command("run demo", partial(run_preset, "demo", []), repetition_count)}
    if esc50_root:
        settings = [f"source.root={esc50_root.resolve()}"]
        # This downloads the weights before timing starts.
        resolve_encoder(load_experiment("esc50", [*settings, *overrides]).encoders[0], Store(working_directory))
        results["run esc50"] = time_command("run esc50", partial(run_preset, "esc50", settings), 1, warm_up=False)
    examples, recording = _prepare_audio(runs[releases[0]], working_directory)

    def call_command(name: str, release: Release, index: int) -> ProcessMeasurement:
        run, model_path = runs[release], release.directory / f"model{index}"
        if large_run and name in ("compare", "report"):
            run = Run(large_run.resolve(), large_run.resolve().parents[1])
        # Release 0.2.0 can't teach without a run.
        arguments: dict[str, list[object]] = {
            "teach": [model_path, *["--from-run", run.path] * bool(release.checkout), "--label", "new", *examples],
            "tag": [model_path, recording],
            "compare": [run.path, run.path],
            "report": [run.path, "--out", release.directory / f"report{index}"],
        }
        return measure_command(name, *arguments[name], home=run.home, checkout=release.checkout)

    for name in ("teach", "tag", "compare", "report"):
        results[name] = time_command(name, partial(call_command, name), repetition_count)
    return results


def _time_alternately(
    releases: Sequence[Release],
    name: str,
    measure: Callable[[Release, int], ProcessMeasurement],
    repetition_count: int,
    *,
    warm_up: bool = True,
) -> CommandTimes:
    """Call `measure` with each of the two `releases` and each call's index, and print and return the medians."""
    rounds = [[measure(release, index).seconds for release in releases] for index in range(warm_up + repetition_count)]
    seconds, baseline_seconds = map(statistics.median, zip(*rounds[warm_up:], strict=True))
    times = CommandTimes(seconds=seconds, baseline_seconds=baseline_seconds, ratio=baseline_seconds / seconds)
    print(f"{name}: {seconds:.2f} s, baseline {baseline_seconds:.2f} s", flush=True)
    return times


def _prepare_audio(run: Run, output_directory: Path) -> tuple[list[Path], Path]:
    """Return example files of one of the novel classes of `run`, and a recording of `TAGGED_SECONDS` to tag."""
    catalog, label = run.catalog, run.record["classes"]["novel-test"][0]
    paths = [run.make_renderer_spec().root / path for path in catalog.path[catalog.label == label].unique()]
    recording = output_directory / "recording.wav"
    soundfile.write(recording, np.resize(read_mono(paths[-1], SAMPLE_RATE), TAGGED_SECONDS * SAMPLE_RATE), SAMPLE_RATE)
    return paths[:EXAMPLE_COUNT], recording
