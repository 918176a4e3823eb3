import numpy as np
import pandas as pd
import pytest

from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.evaluation.tagger_episodes import ClassEpisodes, summarize_episodes

SECONDS = 100.0
DETECTION_COLUMNS = ["path", "start", "end", "label", "score"]


def make_episodes(groups, starts, protocol="disjoint"):
    """`groups` has each path's group, and `starts` the start of each of its annotations, which last 1 s."""
    recordings = pd.DataFrame({"path": list(groups), "group": list(groups.values()), "seconds": SECONDS})
    rows = [(path, start, start + 1.0, "call") for path in sorted(starts) for start in starts[path]]
    annotations = pd.DataFrame(rows, columns=["path", "start", "end", "label"])
    return ClassEpisodes(recordings.assign(sha256=recordings.path), annotations, protocol)


def make_detections(*intervals):
    return pd.DataFrame([(*interval, "call", 0.9) for interval in intervals], columns=DETECTION_COLUMNS)


@pytest.mark.parametrize("seed", range(5))
def test_scored_recordings_are_those_outside_support_groups(seed):
    rng = np.random.default_rng(seed)
    groups = {f"{index:02}.wav": f"group{rng.integers(10)}" for index in range(30)}
    episodes = make_episodes(groups, {path: [1.0] for path in list(groups)[:20]})
    support = episodes.draw_support(3, 0, seed)
    _, scored = episodes.score_episode(support, make_detections(*((path, 1.0, 2.0) for path in groups)))
    support_groups = set(support.path.map(groups))
    assert len(support_groups) == 3
    assert set(scored.path) == {path for path, group in groups.items() if group not in support_groups}


def test_larger_support_contains_smaller():
    episodes = make_episodes(dict(zip("abcdefgh", "abcdefgh", strict=True)), {path: [1.0] for path in "abcdefgh"})
    for episode in range(5):
        assert set(episodes.draw_support(2, episode, 0).path) < set(episodes.draw_support(5, episode, 0).path)


def test_support_that_leaves_no_group_is_not_drawn():
    episodes = make_episodes({"a": "x", "b": "x", "c": "y", "negative": "z"}, {path: [1.0] for path in "abc"})
    assert episodes.draw_support(2, 0, 0) is None


def test_first_n_scores_only_what_follows_support():
    episodes = make_episodes(dict.fromkeys("abc", "night"), {"a": [1.0], "b": [9.0, 20.0, 30.0]}, "first-n")
    detections = make_detections(("a", 50.0, 51.0), ("b", 9.1, 10.2), ("b", 20.0, 21.0), ("c", 5.0, 6.0))
    counts, _ = episodes.score_episode(episodes.draw_support(2, 0, 0), detections)
    columns = ["annotation_count", "detection_count", "hit_count", "scored_seconds"]
    assert counts[columns].iloc[0].tolist() == [2, 2, 1, 2 * SECONDS - 10]


def test_no_false_alarm_has_poisson_interval():
    episodes = make_episodes({"a": "a", "b": "b"}, {"a": [1.0], "b": [1.0]})
    counts, _ = episodes.score_episode(episodes.draw_support(1, 0, 0), make_detections())
    row = summarize_episodes(counts.assign(episode=0)).set_index("metric").loc["false_alarms_per_hour"]
    assert row.ci_high == pytest.approx(3.689 * 3_600 / SECONDS, rel=1e-3)


def test_tagger_is_rejected_on_mixtures():
    with pytest.raises(ShotcallerError, match="'tagger' needs annotated recordings") as error:
        load_experiment("esc50", ["methods=tagger"])
    assert "\n" not in str(error.value)


def test_annotated_preset_adds_tagger_to_default_methods():
    assert load_experiment("annotated", ["source.root=a.csv"]).methods == (*load_experiment("esc50").methods, "tagger")
