"""Time a review's update, from a label to the next candidate, against tagging the same audio again.

The data set's recordings are concatenated, and repeated if need be, into one file. Labels alternate between true and
false. An update saves the model, refits it, scores all the audio, and orders the queue. Both sides use every core.
"""

import itertools
import statistics
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import soundfile
import torch

from benchmarks.field_recordings import AnnotatedData
from benchmarks.timing import time_call
from fsl.audio.reader import AudioReader, read_mono
from fsl.machine import get_default_worker_count
from fsl.tagging.model import TaughtModel
from fsl.tagging.review.class_review import ClassReview
from fsl.tagging.review.records import Candidate, Verdict
from fsl.tagging.review.session import ReviewSession
from fsl.tagging.tag import TaggingOptions, tag
from fsl.tagging.teach import teach_annotations, teach_background

# The index is in half precision, so a score that is this close to the threshold may fall on either side.
SCORE_TOLERANCE = 0.01
MIN_AGREEMENT = 0.98


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a directory with audio/ and events.csv")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--classes", type=int, default=1, help="the number of classes in the model")
    parser.add_argument("--labels", type=int, default=20, help="the number of timed updates")


def run_benchmark(options: Namespace) -> dict[str, object]:
    torch.set_num_threads(get_default_worker_count())
    data = AnnotatedData(options.data)
    labels = list(data.truth.label.value_counts().index[: options.classes])
    with tempfile.TemporaryDirectory() as name:
        home, model = Path(name), TaughtModel()
        audio_path, model_path = home / "long.wav", home / "model"
        write_long_recording(data.paths, audio_path, 60 * options.minutes)
        teach_annotations(model, [event for label in labels for event in data.take_first_annotations(label)])
        teach_background(model, [audio_path])
        model.save(model_path)
        first_start_seconds, _ = time_call(lambda: ReviewSession(model_path, [audio_path], home))
        restart_seconds, session = time_call(lambda: ReviewSession(model_path, [audio_path], home))
        candidate, durations = find_next_candidate(session, labels[0]), []
        for verdict in itertools.islice(itertools.cycle([Verdict.TRUE, Verdict.FALSE]), options.labels):
            seconds, candidate = time_call(partial(update_review, session, candidate, verdict))
            durations.append(seconds)
        tag_options = TaggingOptions((labels[0],))
        tag_seconds, events = time_call(lambda: tag(TaughtModel.load(model_path), audio_path, tag_options))
    table = session.ranking[labels[0]]
    match_count = sum(
        (
            (table.start < event.end) & (event.start < table.end) & (abs(table.score - event.score) < SCORE_TOLERANCE)
        ).any()
        for event in events
    )
    return {
        "minutes": options.minutes,
        "class_count": len(labels),
        "feature_spec_count": len(model.specs),
        "first_start_seconds": first_start_seconds,
        "restart_seconds": restart_seconds,
        "median_update_seconds": statistics.median(durations),
        "max_update_seconds": max(durations),
        "tag_seconds": tag_seconds,
        "event_count": len(events),
        "agrees": bool(match_count >= MIN_AGREEMENT * len(events) > 0),
        "ratio": tag_seconds / statistics.median(durations),
    }


def write_long_recording(paths: Sequence[Path], output_path: Path, seconds: float) -> None:
    sample_rate = AudioReader(paths[0]).sample_rate
    with soundfile.SoundFile(output_path, "w", sample_rate, 1, "PCM_16") as file:
        for path in itertools.cycle(paths):
            if (remaining_count := round(seconds * sample_rate) - file.frames) <= 0:
                return
            file.write(read_mono(path, sample_rate)[:remaining_count].clip(-1, 1))


def update_review(session: ReviewSession, candidate: Candidate, verdict: Verdict) -> Candidate:
    session.save_verdict(candidate, verdict)
    return find_next_candidate(session, candidate.label)


def find_next_candidate(session: ReviewSession, label: str) -> Candidate:
    table = session.update_ranking()[label]
    return ClassReview(session.read_model(), label, table, session.recordings).list_queue(limit=1)[0]
