"""Weakly labelled recordings as a plan: each is a soundscape of one event, with no background, and one clip."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from fsl.mixing.clips import add_polyphony
from fsl.mixing.noise import GENERATED_NOISE_ID
from fsl.mixing.plan import CLIP_IDS_PER_SOUNDSCAPE, Plan, get_first_soundscape_id
from fsl.mixing.render_settings import RenderSettings


def build_unmixed_plan(
    catalog: pd.DataFrame, split: str, *, seconds: float, rate: int, fixed: bool
) -> tuple[Plan, pd.DataFrame]:
    """Return the plan and contents of `split`, with one clip of `seconds` per file. `rate` is the catalog's, in Hz.

    A shorter file is zero-padded, and a longer one is cropped from its first active span. With `fixed`, a novel
    class's training part is its support, and its validation or test part its queries.
    """
    use = pd.Series("both", catalog.index)
    if fixed and split.startswith("novel"):
        use = catalog.part.map({"train": "support", split.removeprefix("novel-"): "query"})
    labels = catalog.assign(use=use).dropna(subset="use").sort_values(["source_id", "label"])
    files = labels.drop_duplicates("source_id").reset_index(drop=True)
    ids = get_first_soundscape_id(split) + np.arange(len(files))
    file_seconds = files.frames / rate
    soundscapes = pd.DataFrame({"soundscape_id": ids, "split": split, "seconds": seconds}).assign(
        background_id=GENERATED_NOISE_ID,
        background_time=0.0,
        background_lufs=np.nan,
        **asdict(RenderSettings(fade_in_seconds=0.0, fade_out_seconds=0.0)),
    )
    events = files[["source_id", "label"]].assign(
        soundscape_id=ids,
        event=0,
        source_time=np.minimum(files.span_starts.str[0], (file_seconds - seconds).clip(lower=0)).astype(float),
        source_seconds=file_seconds.clip(upper=seconds),
        onset=0.0,
        semitones=0.0,
        stretch=1.0,
        snr=np.nan,
    )
    clip_ids = ids * CLIP_IDS_PER_SOUNDSCAPE
    windows = soundscapes[["soundscape_id", "split", "seconds"]].assign(clip_id=clip_ids, start=0.0, use=files.use)
    clip_id_by_source = pd.Series(clip_ids, files.source_id)
    contents = labels[["label", "recording"]].assign(
        clip_id=labels.source_id.map(clip_id_by_source), snr=np.nan, labelled=True
    )
    return Plan(soundscapes, events, add_polyphony(windows, contents)), contents
