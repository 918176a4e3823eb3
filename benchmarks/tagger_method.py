"""The method `tagger` against the commands that it predicts, its run time, and how that scales with the audio.

DATA has `audio/` and `events.csv`, like NIPS4B. `ratio` is the time for the enlarged data over the time for DATA.
"""

import json
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from benchmarks.field_recordings import SUPPORT_FILE_COUNT, AnnotatedData
from benchmarks.process_monitor import ProcessMeasurement, measure_command, measure_megabytes, measure_run
from fsl.core.seeding import create_generator
from fsl.runs import Run

METRICS = ["file_f_measure", "event_f_measure"]
TOLERANCE = 0.05
# Noise at this level relative to a recording's RMS gives a copy samples of its own, so that no cache can reuse it.
COPY_NOISE_RATIO = 0.01


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--classes", choices=("development", "test"), default="test", help="the classes to draw from")
    parser.add_argument("--class-count", type=int, default=10)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--compared-episodes", type=int, default=1, help="episodes to repeat with the commands")
    parser.add_argument("--scale", type=int, default=10, help="copies of the audio in the second run; 1 skips it")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of both runs")


def run_benchmark(options: Namespace) -> dict[str, object]:
    data = AnnotatedData(options.data.resolve())
    shuffled_labels = create_generator(0, "classes").permutation(data.list_labels(options.classes)).tolist()
    labels = sorted(shuffled_labels[: options.class_count])
    settings = [
        "methods=tagger",
        f"classes.novel_test={json.dumps(labels)}",
        f"support.sizes={SUPPORT_FILE_COUNT}",
        f"evaluation.episodes={options.episodes}",
        *options.set,
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        measured = measure_run("annotated", [f"source.root={data.directory}/events.csv", *settings], directory / "home")
        result = _describe_run(measured, sum(data.durations.values()))
        if options.compared_episodes:
            result |= _compare_with_commands(measured.run, data, options.compared_episodes, directory)
        if options.scale > 1:
            table = _write_copies(data, options.scale, directory / "enlarged")
            enlarged = measure_run("annotated", [f"source.root={table}", *settings], directory / "enlarged-home")
            result["enlarged"] = _describe_run(enlarged, options.scale * sum(data.durations.values()))
            result["ratio"] = round(enlarged.seconds / measured.seconds, 2)
    return result


def _describe_run(measured: ProcessMeasurement, audio_seconds: float) -> dict[str, object]:
    run = measured.run
    summary = run.summary.query("method == 'tagger'").set_index("metric")
    return {
        "audio_minutes": round(audio_seconds / 60, 1),
        "classes": int(summary.n_classes.max()),
        "seconds": round(measured.seconds, 1),
        "stage_seconds": {stage["name"]: round(stage["seconds"], 1) for stage in run.record["stages"]},
        "peak_megabytes": measured.peak_megabytes,
        "stored_megabytes": measure_megabytes(measured.home),
        "scores": summary["mean"].round(3).to_dict(),
    }


def _compare_with_commands(run: Run, data: AnnotatedData, episode_count: int, directory: Path) -> dict[str, object]:
    """Repeat the first `episode_count` episodes of each class with `teach`, `tag` and `score`."""
    audio, annotations = data.directory / "audio", data.directory / "events.csv"
    rows: list[dict[str, object]] = []
    for (label, episode), support in run.tagger_support.query(f"episode < {episode_count}").groupby(
        ["label", "episode"]
    ):
        model, detections = directory / f"model{len(rows)}", directory / f"detections{len(rows)}.csv"
        files, home = [data.directory / path for path in support.path], directory / "commands-home"
        measure_command(
            "teach", model, "--spans", annotations, *files, "--label", label, "--background", audio, home=home
        )
        measure_command("tag", model, audio, "--csv", detections, home=home)
        scores = measure_command("score", annotations, detections, audio, "--model", model, "--json").stdout
        (row,) = (row for row in json.loads(scores)["classes"] if row["label"] == label)
        rows.append({"label": label, "episode": episode} | {metric: row[metric] for metric in METRICS})
    commands = pd.DataFrame(rows).set_index(["label", "episode"])
    same_episodes = run.tagger_counts.set_index(["label", "episode"]).loc[commands.index, METRICS]
    print(same_episodes.join(commands, lsuffix=" (run)", rsuffix=" (commands)").round(3).to_string())
    return {
        "commands": commands.mean().round(3).to_dict(),
        "run_in_same_episodes": same_episodes.mean().round(3).to_dict(),
        "largest_difference": round(float((same_episodes - commands).abs().max(axis=None)), 3),
        "agrees": bool(((same_episodes - commands).mean().abs() <= TOLERANCE).all()),
    }


def _write_copies(data: AnnotatedData, copy_count: int, directory: Path) -> Path:
    """Write `copy_count` noisy copies of each recording, and return the table of their annotations."""
    directory.mkdir()
    tables = []
    for copy in range(copy_count):
        names = {str(path): f"{path.stem}-copy{copy}.wav" for path in data.paths}
        for path, name in names.items():
            audio, sample_rate = soundfile.read(path)
            noise = create_generator(copy, name).standard_normal(audio.shape) * COPY_NOISE_RATIO * audio.std()
            soundfile.write(directory / name, np.clip(audio + noise, -1, 1), sample_rate)
        tables.append(data.truth.assign(path=data.truth.file.map(names)))
    pd.concat(tables)[["path", "start", "end", "label"]].to_csv(directory / "events.csv", index=False)
    return directory / "events.csv"
