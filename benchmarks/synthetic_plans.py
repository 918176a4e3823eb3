"""Mixture plans without audio, for benchmarks and tests that need only labels."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fsl.config.mix import MixConfig
from fsl.mixing.clips import add_polyphony, build_centered_windows, label_windows
from fsl.mixing.clipset import ClipSet
from fsl.mixing.plan import Plan, draw_soundscapes


def make_synthetic_catalog(labels: Sequence[str], *, recordings: int = 8, max_seconds: float = 6.0) -> pd.DataFrame:
    """Return a catalog with `recordings` per label and two files per recording, each 0.1 to `max_seconds` s long."""
    rng = np.random.default_rng(0)
    rows = [
        (label, f"{label}/{file_index // 2}", np.array([0.0]), np.array([rng.uniform(0.1, max_seconds)]))
        for label in labels
        for file_index in range(2 * recordings)
    ]
    catalog = pd.DataFrame(rows, columns=["label", "recording", "span_starts", "span_ends"])
    return catalog.assign(source_id=catalog.index + 1)


def make_plan(
    catalog: pd.DataFrame, soundscapes: int, *, rate: int = 16_000, split: str = "base-train"
) -> tuple[Plan, pd.DataFrame]:
    """Return a plan of `soundscapes` mixtures at `rate` Hz in `split`, and its `contents` table."""
    mix = MixConfig.model_validate({"rate": rate, "soundscapes": {split.replace("-", "_"): soundscapes}})
    soundscape_table, events = draw_soundscapes(catalog, split, mix)
    windows = build_centered_windows(events, split)
    contents = label_windows(windows, events, catalog)
    return Plan(soundscape_table, events, add_polyphony(windows, contents)), contents


def make_clip_set(splits: Mapping[str, tuple[int, pd.DataFrame]]) -> ClipSet:
    """Return the clips of all `splits`, which maps a split name to its soundscape count and catalog."""
    clips, contents, classes = [], [], []
    for split, (soundscape_count, catalog) in splits.items():
        plan, split_contents = make_plan(catalog, soundscape_count, split=split)
        clips.append(plan.clips)
        contents.append(split_contents)
        classes += sorted(set(catalog.label))
    return ClipSet(pd.concat(clips, ignore_index=True), pd.concat(contents, ignore_index=True), tuple(classes))
