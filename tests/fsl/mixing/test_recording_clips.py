import numpy as np
import pandas as pd
import pytest

from fsl.core.splits import SPLITS
from fsl.mixing.recording_clips import cut_recordings

ROLES = {"base": "base", "val": "novel-val", "test": "novel-test"}
CLIP_SECONDS = 0.5


@pytest.fixture(scope="module", params=[(seed, by_group) for seed in range(2) for by_group in (True, False)])
def scene(request):
    """Random annotations, each clip with its recording and time, and the contents."""
    seed, by_group = request.param
    rng = np.random.default_rng(seed)
    recordings = pd.DataFrame({"source_id": range(6), "seconds": rng.uniform(8, 20, 6), "group": list("abcdef")})
    recordings["part"] = ["train", "val", "test"] * 2 if by_group else None
    annotations = recordings.sample(80, replace=True, random_state=seed).reset_index(drop=True)
    start = rng.uniform(0, annotations.seconds - 1)
    annotations = annotations[["source_id"]].assign(
        label=rng.choice([*ROLES, "other"], 80),
        start=start,
        end=start + rng.uniform(0.01, 1, 80),
        snr=rng.uniform(-20, 40, 80),
    )
    clips = cut_recordings(recordings, annotations, ROLES, CLIP_SECONDS)
    plans, contents = zip(*(clips.build_plan(split, 1) for split in SPLITS), strict=True)
    windows = pd.concat(plan.clips.merge(plan.events[["soundscape_id", "source_id", "source_time"]]) for plan in plans)
    pairs = windows.merge(annotations, on="source_id", suffixes=("_clip", ""))
    overlap = np.minimum(pairs.end, pairs.source_time + CLIP_SECONDS) - np.maximum(pairs.start, pairs.source_time)
    return windows, pairs.assign(overlap=overlap)[overlap > 1e-9], pd.concat(contents)


def test_labels_equal_brute_force_overlap_rule(scene):
    _, pairs, contents = scene
    expected = pairs[pairs.overlap > np.minimum(CLIP_SECONDS, pairs.end - pairs.start) / 2]
    actual = contents[contents.labelled]
    assert sorted(zip(actual.clip_id, actual.label, strict=True)) == sorted(
        set(zip(expected.clip_id, expected.label, strict=True))
    )


def test_polyphony_counts_distinct_classes(scene):
    windows, _, contents = scene
    expected = contents.groupby("clip_id").labelled.sum()
    assert windows.set_index("clip_id").polyphony.to_dict() == expected.to_dict()


def test_held_out_audio_stays_out_of_earlier_splits(scene):
    labels = scene[1].groupby("split").label.agg(set)
    assert (labels["base-train"] | labels["base-val"]) == {"base", "other"}
    assert "test" not in labels["novel-val"]


def test_queries_include_empty_clips(scene):
    windows = scene[0]
    assert (windows.polyphony[windows.split == "base-test"] == 0).any()


def test_snr_takes_paper_levels(scene):
    assert set(scene[2].snr.dropna()) == {-5, 0, 5, 10, 15, 20}


def test_point_label_at_clip_boundary_labels_one_query():
    recordings = pd.DataFrame({"source_id": [1], "seconds": 2.0, "group": "a", "part": "test"})
    annotations = pd.DataFrame({"source_id": [1], "label": "test", "start": 1.0, "end": 1.0, "snr": np.nan})
    plan, _ = cut_recordings(recordings, annotations, ROLES, CLIP_SECONDS).build_plan("novel-test", 1)
    assert plan.clips.polyphony[plan.clips.use == "query"].sum() == 1
