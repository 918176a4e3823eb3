"""Detect taught sounds in annotated recordings, beside template matching with the same examples.

The data directory has audio/ and events.csv. `speed` times `shotcaller tag` with ten classes on one long file made
of that audio; both sides use every core, and the product's time includes its start-up. Without --data it uses
synthetic sounds. The other protocols are described in docs/measured-scores.md.
"""

import itertools
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch

from benchmarks.detection_accuracy import (
    SingleClassModels,
    detect_with_one_model,
    score_best_threshold,
    simulate_feedback,
    summarize_scores,
)
from benchmarks.field_recordings import AnnotatedData, Support
from benchmarks.process_monitor import measure_command
from benchmarks.template_matching import TemplateMatcher
from benchmarks.timing import time_call
from fsl.errors import ShotcallerError
from fsl.machine import get_default_worker_count
from fsl.tagging.model import TaughtModel
from fsl.tagging.synthetic import generate_colored_noise
from fsl.tagging.teach import teach_annotations, teach_background

TIMED_CLASS_COUNT = 10
SYNTHETIC_RATE, SYNTHETIC_FILE_COUNT = 48_000, 60


def add_options(parser: ArgumentParser) -> None:
    protocols = ("speed", "separate", "together", "baseline", "first-five", "feedback")
    parser.add_argument("protocol", nargs="?", default="speed", choices=protocols)
    parser.add_argument("--data", type=Path, help="such as NIPS4B")
    parser.add_argument("--split", default="test", choices=("development", "test"))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--hours", type=float, default=1)


def run_benchmark(options: Namespace) -> dict[str, object]:
    torch.set_num_threads(get_default_worker_count())
    with tempfile.TemporaryDirectory() as name:
        if not options.data and options.protocol != "speed":
            raise ShotcallerError(f"The protocol {options.protocol!r} needs --data.")
        data = AnnotatedData(options.data.resolve() if options.data else write_synthetic_data(Path(name)))
        if options.protocol == "speed":
            return {
                "data": options.data.name if options.data else "synthetic",
                **measure_speed(data, options.hours, Path(name)),
            }
        return measure_accuracy(data, options.protocol, data.list_labels(options.split), options.draws)


def measure_accuracy(data: AnnotatedData, protocol: str, labels: list[str], draw_count: int) -> dict[str, object]:
    if protocol == "first-five":
        support = {label: data.take_first_annotations(label) for label in sorted(set(data.truth.label))}
        scores = data.score_detections(detect_with_one_model(data, support), support)
        return {**summarize_scores(scores), "by_class": scores.set_index("label").event_f_measure.round(2).to_dict()}
    tagger, results = SingleClassModels(data), []
    for draw in range(draw_count):
        support = {label: data.draw_support(label, draw) for label in labels}
        if protocol == "feedback":
            results.append(simulate_feedback(data, tagger, labels, draw))
        elif protocol == "baseline":
            bands = {label: model.classes[label].band_hertz for label, model in tagger.teach_models(support).items()}
            results.append(
                score_best_threshold(data, TemplateMatcher(data.paths).detect_events(support, bands), support)
            )
        elif protocol == "together":
            results.append(summarize_scores(data.score_detections(detect_with_one_model(data, support), support)))
        else:
            detections = tagger.detect_events(tagger.teach_models(support), data.paths)
            results.append(summarize_scores(data.score_detections(detections, support)))
        print(results[-1], file=sys.stderr, flush=True)
    return {"classes": len(labels), **pd.DataFrame(results).mean().round(3).to_dict(), "draws": results}


def measure_speed(data: AnnotatedData, hours: float, directory: Path) -> dict[str, object]:
    labels = (data.list_labels("test") + data.list_labels("development"))[:TIMED_CLASS_COUNT]
    support: Support = {label: data.draw_support(label, 0) for label in labels}
    model, model_path, audio_path = TaughtModel(), directory / "model", directory / "long.wav"
    teach_annotations(model, [event for events in support.values() for event in events])
    teach_background(model, data.paths)
    model.save(model_path)
    sample_rate = soundfile.info(data.paths[0]).samplerate
    with soundfile.SoundFile(audio_path, "w", sample_rate, 1, format="RF64") as file:
        for path in itertools.takewhile(
            lambda _: file.frames < hours * 3_600 * sample_rate, itertools.cycle(data.paths)
        ):
            file.write(soundfile.read(path)[0])
        seconds = file.frames / sample_rate
    product = measure_command("tag", model_path, audio_path, "--json", home=directory)
    bands = {label: taught.band_hertz for label, taught in model.classes.items()}
    baseline_seconds, _ = time_call(lambda: TemplateMatcher([audio_path]).detect_events(support, bands))
    return {
        "classes": len(labels),
        "hours": round(seconds / 3_600, 2),
        "times_real_time": round(seconds / product.seconds),
        "baseline_times_real_time": round(seconds / baseline_seconds),
        "peak_mb": product.peak_megabytes,
        "ratio": baseline_seconds / product.seconds,
    }


def write_synthetic_data(directory: Path) -> Path:
    """Write 5 s files of chirps over noise, with two classes in each."""
    (directory / "audio").mkdir()
    rng, rows, time = np.random.default_rng(0), [], np.arange(SYNTHETIC_RATE // 10) / SYNTHETIC_RATE
    for index in range(SYNTHETIC_FILE_COUNT):
        audio = 0.01 * generate_colored_noise(rng, 5 * SYNTHETIC_RATE, 1)
        for start, number in ((1, index % TIMED_CLASS_COUNT), (3, (index + 3) % TIMED_CLASS_COUNT)):
            phase = (2_000 + 500 * number) * time + 15_000 * time**2
            audio[start * SYNTHETIC_RATE :][: len(time)] += 0.1 * np.sin(2 * np.pi * phase) * np.hanning(len(time))
            rows.append((f"audio/{index}.wav", start, start + 0.1, f"chirp_{number}"))
        soundfile.write(directory / "audio" / f"{index}.wav", audio, SYNTHETIC_RATE)
    pd.DataFrame(rows, columns=["path", "start", "end", "label"]).to_csv(directory / "events.csv", index=False)
    return directory
