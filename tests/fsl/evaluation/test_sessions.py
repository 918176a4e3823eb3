import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

from benchmarks.synthetic_plans import make_clip_set, make_synthetic_catalog
from fsl.errors import ShotcallerError
from fsl.evaluation.accuracy import AccuracyAccumulator
from fsl.evaluation.intervals import estimate_mean
from fsl.evaluation.sessions import (
    DIFFERENCE_BOUNDS,
    estimate_combination,
    select_session_clips,
    split_into_sessions,
)
from fsl.evaluation.summary import ClassScores

LABELS = tuple("abcdefghij")
CLIPS = make_clip_set(
    {"base-test": (60, make_synthetic_catalog("abc")), "novel-test": (60, make_synthetic_catalog("xy"))}
)


def test_sessions_partition_classes_into_equal_groups():
    groups = split_into_sessions(LABELS, 5, seed=0)
    assert [len(group) for group in groups] == [2] * 5
    assert sorted(sum(groups, ())) == list(LABELS)


def test_session_order_depends_only_on_seed():
    assert split_into_sessions(LABELS, 5, 0) == split_into_sessions(LABELS[::-1], 5, 0)
    assert split_into_sessions(LABELS, 5, 0) != split_into_sessions(LABELS, 5, 1)


@pytest.mark.parametrize("session_count", [3, 11])
def test_unequal_groups_error_lists_valid_counts(session_count):
    with pytest.raises(ShotcallerError, match="choose from: 1, 2, 5, 10"):
        split_into_sessions(LABELS, session_count, seed=0)


def test_session_has_the_clips_whose_labels_are_all_in_its_label_space():
    label_sets = CLIPS.labels.groupby("clip_id").label.agg(set)
    expected_ids = [clip_id for clip_id, labels in label_sets.items() if labels <= set("abcx")]
    clips = select_session_clips(CLIPS, {"y"})
    assert (clips.classes, clips.ids.tolist()) == (tuple("abcx"), expected_ids)


@pytest.mark.parametrize("base_episode_count", [1, 4])
def test_accuracy_matches_a_loop_over_clips(base_episode_count):
    rng = np.random.default_rng(0)
    # Rounded logits have ties.
    base = rng.normal(size=(base_episode_count, 3, len(CLIPS))).round().astype(np.float32)
    novel = rng.normal(size=(4, 2, len(CLIPS))).round().astype(np.float32)
    unscored = rng.random(novel.shape) < 0.3
    accumulator = AccuracyAccumulator(CLIPS, 3)
    accumulator.add_episodes(np.vstack(base), np.vstack(novel), sparse.csr_array(np.vstack(unscored)))
    actual = np.hstack([entry.scores for entry in accumulator.build_class_scores(is_constant=False).values()])
    credits = []
    for episode in range(4):
        logits = np.vstack([base[episode % base_episode_count], novel[episode]])
        for label in CLIPS.labels.query("polyphony == 1").itertuples():
            if label.class_index < 3 or not unscored[episode, label.class_index - 3, label.row]:
                is_maximum = logits[:, label.row] == logits[:, label.row].max()
                credits.append((episode, label.class_index, is_maximum[label.class_index] / is_maximum.sum()))
    np.testing.assert_allclose(actual, pd.DataFrame(credits).groupby([0, 1])[2].mean().unstack())


def simulate_sessions(rng, class_counts, episode_count=20):
    """Return scores whose class effects persist over sessions, and which fall as classes are added."""
    class_effects = rng.normal(size=class_counts[-1])
    noise = 0.4 * rng.normal(size=(episode_count, class_counts[-1]))
    return [
        ClassScores(
            tuple(map(str, range(count))), special.expit(class_effects + noise - 0.2 * index)[:, :count], None, 1, False
        )
        for index, count in enumerate(class_counts)
    ]


def test_episode_interval_of_drop_is_that_of_per_episode_drops():
    first, last = simulate_sessions(np.random.default_rng(0), [2, 10])
    expected = estimate_mean(first.scores.mean(axis=1) - last.scores.mean(axis=1), DIFFERENCE_BOUNDS)
    mean, _, _, *interval = estimate_combination([first, last], [1, -1], DIFFERENCE_BOUNDS)
    assert [mean, *interval] == pytest.approx([expected.mean, *expected.compute_interval()])


def test_drop_from_a_single_class_has_no_interval_over_classes():
    _, low, high, *_ = estimate_combination(
        simulate_sessions(np.random.default_rng(0), [1, 10]), [1, -1], DIFFERENCE_BOUNDS
    )
    assert np.isnan([low, high]).all()


@pytest.mark.slow
@pytest.mark.parametrize("class_counts", [(2, 4, 6, 8, 10), (30, 32, 34, 36, 38, 40)], ids=["novel", "all"])
@pytest.mark.parametrize("statistic", ["average", "performance_drop"])
def test_interval_covers_true_statistic(class_counts, statistic):
    rng, session_count = np.random.default_rng(0), len(class_counts)
    true_means = [term.scores.mean() for term in simulate_sessions(rng, [5_000] * session_count, episode_count=2)]
    is_average = statistic == "average"
    indices, coefficients = (
        (range(session_count), [1 / session_count] * session_count) if is_average else ([0, -1], [1, -1])
    )
    bounds, expected = (0, 1) if is_average else DIFFERENCE_BOUNDS, np.dot(coefficients, np.take(true_means, indices))
    covered_count, trial_count = 0, 200
    for _ in range(trial_count):
        sessions = simulate_sessions(rng, class_counts)
        _, low, high, *_ = estimate_combination([sessions[index] for index in indices], coefficients, bounds)
        covered_count += low <= expected <= high
    print(f"{statistic} {class_counts}: coverage {covered_count / trial_count:.1%}")
    assert covered_count / trial_count >= 0.93
