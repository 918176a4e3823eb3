"""Measure how well recording groups are inferred, and how the cost grows with the number of files.

With --esc50, one clip of each source recording is grouped as it is, cut in three, and saved with a transcoded copy.
Classes with an even target are the development set, and the others are held out. The ratio is the CPU time per file
at a tenth of --files over that at --files, on synthetic fingerprints: 1 is linear.
"""

import io
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from sklearn.linear_model import LogisticRegression

from fsl.audio.fingerprints import (
    FINGERPRINT_DTYPE,
    FINGERPRINT_SIZE,
    FingerprintFields,
    FloatArray,
    compute_fingerprint,
)
from fsl.audio.reader import read_mono, resample_audio
from fsl.sources.grouping import infer_recording_groups
from fsl.sources.similarity import compute_background_features, compute_continuation_features

SAMPLE_RATE = 16_000
RECORDINGS_PER_CLASS = 12
# Format, sample rate, gain and delay in samples. Successive recordings cycle through them.
TRANSCODINGS = (("MP3", 16_000, 0.5, 0), ("MP3", 8_000, 0.3, 1105), ("OGG", 22_050, 0.7, 300))

type Scores = dict[str, float]
type Dataset = tuple[pd.DataFrame, FloatArray]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--esc50", type=Path, help="a copy of ESC-50")
    parser.add_argument("--distinct", type=Path, help="a directory of WAV files, scored as one recording each")
    parser.add_argument("--files", type=int, default=100_000, help="the number of synthetic fingerprints")
    parser.add_argument("--fit", action="store_true", help="also fit the coefficients on the development classes")


def run_benchmark(options: Namespace) -> dict[str, object]:
    results: dict[str, object] = {}
    if options.esc50:
        clips = pd.read_csv(options.esc50 / "meta/esc50.csv").drop_duplicates("src_file")
        clips = clips.assign(label=clips.category, path=[options.esc50 / "audio" / name for name in clips.filename])
        for subset, parity in (("development", 0), ("held_out", 1)):
            results[subset] = score_esc50(clips[clips.target % 2 == parity])
        if options.fit:
            results["coefficients"] = fit_coefficients(clips[clips.target % 2 == 0])
    if options.distinct:
        clips = pd.DataFrame({"path": sorted(options.distinct.rglob("*.wav")), "label": "sound"})
        dataset = build_dataset(clips, keep_original_audio)
        results["distinct"] = {naming: score_groups(dataset, naming) for naming in ("numbered", "anonymous")}
    small_seconds, large_seconds = (measure_cpu_seconds(count) for count in (options.files // 10, options.files))
    return {**results, "cpu_seconds": [small_seconds, large_seconds], "ratio": 10 * small_seconds / large_seconds}


def score_esc50(clips: pd.DataFrame) -> dict[str, Scores]:
    first_clips = clips.groupby("label").head(RECORDINGS_PER_CLASS)
    segments = build_dataset(first_clips, cut_segments)
    return {
        "distinct": score_groups(build_dataset(clips, keep_original_audio), "numbered"),
        "duplicates": score_groups(build_dataset(first_clips, add_transcoded_copy), "anonymous"),
        **{f"segments_{naming}": score_groups(segments, naming) for naming in ("series", "numbered", "anonymous")},
    }


def keep_original_audio(audio: FloatArray, recording: int) -> list[FloatArray]:
    return [audio]


def cut_segments(audio: FloatArray, recording: int) -> list[FloatArray]:
    """Split `audio` into 3 segments. For an odd `recording`, split at 44.1 kHz to add resampling edge effects."""
    rate = 44_100 if recording % 2 else SAMPLE_RATE
    return [
        resample_audio(part, rate, SAMPLE_RATE) for part in np.array_split(resample_audio(audio, SAMPLE_RATE, rate), 3)
    ]


def add_transcoded_copy(audio: FloatArray, recording: int) -> list[FloatArray]:
    file_format, rate, gain, delay = TRANSCODINGS[recording % len(TRANSCODINGS)]
    file = io.BytesIO()
    soundfile.write(file, gain * np.pad(resample_audio(audio, SAMPLE_RATE, rate), (delay, 0)), rate, format=file_format)
    file.seek(0)
    return [audio, resample_audio(soundfile.read(file, dtype="float32")[0], rate, SAMPLE_RATE)]


def build_dataset(clips: pd.DataFrame, make_files: Callable[[FloatArray, int], list[FloatArray]]) -> Dataset:
    """Return `label`, `recording` and `part` of each file, and its fingerprint. Silent files are omitted."""
    rows, fingerprints = [], []
    for recording, clip in enumerate(clips.sort_values("label", kind="stable").itertuples()):
        for part, audio in enumerate(make_files(read_mono(clip.path, SAMPLE_RATE), recording)):
            fingerprint = compute_fingerprint(audio.astype(np.float16), SAMPLE_RATE)
            if FingerprintFields.from_array(fingerprint).has_signal():
                rows.append((clip.label, recording, part))
                fingerprints.append(fingerprint)
    return pd.DataFrame(rows, columns=["label", "recording", "part"]), np.stack(fingerprints)


def generate_paths(files: pd.DataFrame, naming: str) -> Iterator[str]:
    random_ids = np.random.default_rng(0).permutation(len(files))
    for index, file in enumerate(files.itertuples()):
        stems = {
            "series": f"site{file.recording}_{file.part:03}",
            "numbered": f"{file.label}_{index:04}",
            "anonymous": f"{random_ids[index]}x",
        }
        yield f"{file.label}/{stems[naming]}.wav"


def score_groups(dataset: Dataset, naming: str) -> Scores:
    """Return the fractions of recordings whose group is exact, and that are merged with another recording."""
    files, fingerprints = dataset
    files = files.assign(
        group=infer_recording_groups(generate_paths(files, naming), files.label, fingerprints).recording
    )
    is_merged = files.groupby("group").recording.transform("nunique").gt(1).groupby(files.recording).any()
    is_split = files.groupby("recording").group.nunique() > 1
    return {
        "recordings": len(is_merged),
        "exact": round((~is_merged & ~is_split).mean(), 3),
        "merged": round(is_merged.mean(), 3),
        "largest_group": int(files.group.value_counts().max()),
    }


def fit_coefficients(clips: pd.DataFrame) -> dict[str, list[float]]:
    """Fit the two models of `fsl.sources.similarity` on all pairs of segments within a class."""
    files, fingerprints = build_dataset(clips.groupby("label").head(RECORDINGS_PER_CLASS), cut_segments)
    files = files[FingerprintFields.from_array(fingerprints).has_background()].reset_index(names="row")
    pairs = files.merge(files, on="label").query("row_x != row_y")
    fields = [
        FingerprintFields.from_array(fingerprints[rows].astype(np.float32)) for rows in (pairs.row_x, pairs.row_y)
    ]
    is_same = (pairs.recording_x == pairs.recording_y).to_numpy()
    is_next = is_same & (pairs.part_y == pairs.part_x + 1).to_numpy()
    coefficients = {}
    for name, features, is_positive in (
        ("background", compute_background_features(*fields), is_same),
        ("continuation", compute_continuation_features(*fields), is_next),
    ):
        rows = is_positive | ~is_same
        model = LogisticRegression(alpha=0.1, max_iter=500).fit(features[rows], is_positive[rows])
        intercept = model.intercept_[0] - np.log(is_positive.sum() / (~is_same).sum())
        coefficients[name] = np.round([intercept, *model.coef_[0]], 2).tolist()
    return coefficients


def measure_cpu_seconds(file_count: int) -> float:
    """Group synthetic fingerprints in ten classes, three to a recording, with uninformative file names."""
    random = np.random.default_rng(0)
    recordings = np.arange(file_count) // 3
    fingerprints = random.standard_normal((file_count, FINGERPRINT_SIZE), np.float32).astype(FINGERPRINT_DTYPE)
    fields = FingerprintFields.from_array(fingerprints)
    fields.background_flag[:] = fields.spectrum_block[:] = 1
    fields.timing[:] = np.abs(fields.timing)
    levels = random.normal(-60, 8, fields.mean_bands.shape)[recordings]
    for bands in (fields.mean_bands, fields.background_bands, fields.head_bands, fields.tail_bands):
        bands += levels
    hum_levels = 3 * random.standard_normal(fields.background_spectrum.shape, np.float32)
    fields.background_spectrum[:] += hum_levels[recordings]
    files = pd.DataFrame({"label": [f"class{index % 10}" for index in recordings], "recording": recordings, "part": 0})
    paths = list(generate_paths(files, "anonymous"))
    start_time = time.process_time()
    groups = infer_recording_groups(paths, files.label, fingerprints)
    seconds = time.process_time() - start_time
    print(f"{file_count} files of {files.recording.nunique()} recordings: {groups.recording.nunique()} groups")
    return seconds
