"""Deriving the clip duration from the durations of a source's events."""

import math

import pandas as pd

from fsl.config.mix import MAX_AUTO_CLIP_SECONDS, MAX_CLIP_SECONDS, MIN_CLIP_SECONDS, MixConfig
from fsl.errors import ShotcallerError


def choose_clip_seconds(mix: MixConfig, events: pd.DataFrame, time_expansion: int) -> float:
    """Return `mix.clip_seconds`, or for `auto` the duration that suits `events`, which has `label` and `seconds`.

    After `time_expansion`, that is the power of two nearest to the median class's median duration, within 0.5 to 2 s.
    """
    if mix.clip_seconds == "auto":
        median_seconds = float(events.groupby("label").seconds.median().median()) * time_expansion
        expanded_seconds = 2.0 ** round(math.log2(max(median_seconds, MIN_CLIP_SECONDS)))
        return min(expanded_seconds, MAX_AUTO_CLIP_SECONDS) / time_expansion
    if not MIN_CLIP_SECONDS <= mix.clip_seconds * time_expansion <= MAX_CLIP_SECONDS:
        raise ShotcallerError(
            f"mix.clip_seconds={mix.clip_seconds:g} should be from {MIN_CLIP_SECONDS / time_expansion:g} to "
            f"{MAX_CLIP_SECONDS / time_expansion:g} at the derived mix.time_expansion={time_expansion}. "
            "Change it, or set mix.time_expansion too."
        )
    return mix.clip_seconds


def tabulate_span_durations(catalog: pd.DataFrame) -> pd.DataFrame:
    """Return the `label` and `seconds` of each active span in `catalog`."""
    spans = catalog[["label", "span_starts", "span_ends"]].explode(["span_starts", "span_ends"])
    return spans[["label"]].assign(seconds=(spans.span_ends - spans.span_starts).astype(float).to_numpy())
