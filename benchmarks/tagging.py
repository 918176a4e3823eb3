"""Teach ten ESC-50 classes from five whole files each, and find them in clips and in a long recording over noise.

In the long recording, an event is found if a detection of its class overlaps it, and every further detection is a
false alarm. Scores are means over classes and draws. The ratio is the event F with as many untaught sounds as
taught ones, over the event F without them.
"""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from numpy.typing import NDArray

from benchmarks.esc50_tagging import (
    CLASS_SETS,
    SAMPLE_RATE,
    Draw,
    build_long_recording,
    draw_clips,
    generate_pink_noise,
)
from fsl.audio.reader import resample_audio
from fsl.evaluation.detection_scores import score_events
from fsl.machine import default_home
from fsl.runs import find_run
from fsl.tagging.model import TaughtModel
from fsl.tagging.tag import Tagger, TaggingOptions
from fsl.tagging.teach import teach
from shotcaller.tagging import build_event_table


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="latest", help="an esc50 run, whose copy of ESC-50 is used")
    parser.add_argument("--home", type=Path, default=default_home())
    parser.add_argument("--esc50", type=Path, help="a copy of ESC-50, in place of a run")
    parser.add_argument("--sets", nargs="+", default=["A", "B", "C"], choices=list(CLASS_SETS))
    parser.add_argument("--events", type=int, default=10, help="of each class")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--variants", action="store_true", help="also change the long recording's gain and sample rate")


def run_benchmark(options: Namespace) -> dict[str, object]:
    root = options.esc50 or options.home / find_run(options.home, options.run).record["sources"]["root"]
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for class_set in options.sets:
            for seed in range(options.draws):
                draw = draw_clips(root, class_set, options.events, seed)
                rows.append({"set": class_set, **evaluate_draw(draw, Path(directory, "long.wav"), options.variants)})
    by_set = pd.DataFrame(rows).groupby("set").mean()
    means = by_set.mean()
    return {
        "by_set": by_set.round(3).to_dict("index"),
        **means.round(3).to_dict(),
        "ratio": means["with_untaught_sounds"] / means["over_noise"],
    }


def evaluate_draw(draw: Draw, recording_path: Path, with_variants: bool) -> dict[str, float]:
    model = TaughtModel()
    for label, paths in draw.examples.groupby("label").path:
        teach(model, str(label), paths)

    def measure_event_f(audio: NDArray[np.float32], truth: pd.DataFrame, sample_rate: int = SAMPLE_RATE) -> float:
        soundfile.write(recording_path, resample_audio(audio, SAMPLE_RATE, sample_rate), sample_rate, "FLOAT")
        return float(
            score_files(model, [recording_path], truth.assign(file=str(recording_path))).event_f_measure.mean()
        )

    clip_truth = draw.queries.assign(file=draw.queries.path.map(str), start=0.0, end=5.0)
    clean, truth = build_long_recording(draw.queries.path, draw.queries.label)
    noisy = clean + generate_pink_noise(len(clean))
    mixed_clips = pd.concat([draw.queries, draw.untaught]).sample(frac=1, random_state=0)
    mixed, mixed_truth = build_long_recording(mixed_clips.path, mixed_clips.label)
    scores = {
        "clip_file_f": float(score_files(model, list(draw.queries.path), clip_truth).file_f_measure.mean()),
        "over_noise": measure_event_f(noisy, truth),
        "with_untaught_sounds": measure_event_f(mixed + generate_pink_noise(len(mixed)), mixed_truth),
    }
    if with_variants:
        scores["20_db_quieter"] = measure_event_f(noisy / 10, truth)
        scores["at_44100_hz"] = measure_event_f(noisy, truth, 44_100)
        scores["at_8000_hz"] = measure_event_f(noisy, truth, 8_000)
        scores["without_noise"] = measure_event_f(clean, truth)
    return scores


def score_files(model: TaughtModel, paths: list[Path], truth: pd.DataFrame) -> pd.DataFrame:
    detections = build_event_table(Tagger(model, paths, TaggingOptions()).tag_files(paths))
    durations = {str(path): soundfile.info(path).duration for path in paths}
    return score_events(truth[truth.label.isin(model.taught_labels)], detections, durations, min_iou=0)
