"""Test material from ESC-50: examples, unseen clips, and a long recording of those clips over noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.audio.loudness import measure_integrated_lufs
from fsl.audio.reader import compute_frame_powers, find_active_spans, get_frame_length, read_mono

SAMPLE_RATE = 16_000
EXAMPLE_COUNT, SLOT_SECONDS, MAX_EVENT_SECONDS, NOISE_LUFS = 5, 8, 5, -45.0
SNRS_DB = (5, 10, 15, 20)
CLASS_SETS = {
    "validation": (
        "airplane breathing brushing_teeth chainsaw clock_tick door_wood_creaks engine frog rooster water_drops"
    ),
    "A": "can_opening church_bells clapping crackling_fire hand_saw hen insects sheep thunderstorm washing_machine",
    "B": "cat coughing cow fireworks footsteps glass_breaking keyboard_typing pig sneezing train",
    "C": "car_horn crying_baby dog door_wood_knock pouring_water rain sea_waves siren toilet_flush wind",
}


@dataclass(frozen=True)
class Draw:
    """Tables of `path` and `label`. No two rows share a source recording."""

    examples: pd.DataFrame
    queries: pd.DataFrame
    # As many clips as `queries`, of the ten classes that are in no set.
    untaught: pd.DataFrame


def draw_clips(root: Path, class_set: str, query_count: int, seed: int) -> Draw:
    """Draw five examples and `query_count` queries of each class."""
    table = pd.read_csv(root / "meta" / "esc50.csv").sample(frac=1, random_state=seed).drop_duplicates("src_file")
    table = pd.DataFrame(
        {"path": [root / "audio" / name for name in table.filename], "label": table.category.to_numpy()}
    )
    taught = table[table.label.isin(CLASS_SETS[class_set].split())]
    untaught = table[~table.label.isin(" ".join(CLASS_SETS.values()).split())]
    examples = taught.groupby("label").head(EXAMPLE_COUNT)
    return Draw(
        examples, *(clips.groupby("label").head(query_count) for clips in (taught.drop(examples.index), untaught))
    )


def build_long_recording(paths: Sequence[Path], labels: Sequence[str]) -> tuple[NDArray[np.float32], pd.DataFrame]:
    """Place each clip's longest active span in a slot of its own. Return the audio, and `label`, `start` and `end`."""
    rng, rows = np.random.default_rng(0), []
    audio = np.zeros(len(paths) * SLOT_SECONDS * SAMPLE_RATE, np.float32)
    for slot, (path, label) in enumerate(zip(paths, labels, strict=True)):
        clip = read_mono(path, SAMPLE_RATE)
        spans = find_active_spans(compute_frame_powers(clip, SAMPLE_RATE)) * get_frame_length(SAMPLE_RATE)
        first, last = spans[np.argmax(spans[:, 1] - spans[:, 0])]
        event, onset = clip[first:last][: MAX_EVENT_SECONDS * SAMPLE_RATE], slot * SLOT_SECONDS + rng.uniform(0.5, 1.5)
        gain_db = NOISE_LUFS + rng.choice(SNRS_DB) - measure_integrated_lufs(event, SAMPLE_RATE)
        audio[int(onset * SAMPLE_RATE) :][: len(event)] = event * 10 ** (gain_db / 20)
        rows.append((label, onset, onset + len(event) / SAMPLE_RATE))
    return audio, pd.DataFrame(rows, columns=["label", "start", "end"])


def generate_pink_noise(length: int) -> NDArray[np.float32]:
    hertz = np.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    spectrum = np.fft.rfft(np.random.default_rng(1).standard_normal(length)) / np.maximum(hertz, 20) ** 0.5
    noise = np.fft.irfft(spectrum, length).astype(np.float32)
    return noise * np.float32(10 ** ((NOISE_LUFS - measure_integrated_lufs(noise, SAMPLE_RATE)) / 20))
