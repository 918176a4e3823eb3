import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import precision_recall_curve

from benchmarks.reference_scores import compute_reference_scores
from benchmarks.synthetic_plans import make_clip_set, make_synthetic_catalog
from fsl.config.evaluation import CONDITIONS
from fsl.errors import ShotcallerError
from fsl.evaluation.counts import Scorer, get_base_clip_weight, iterate_unscored_rows
from fsl.evaluation.error_analysis import ConfusionAccumulator, find_worst_errors
from fsl.evaluation.metrics import METRICS, add_metrics, compute_class_mean
from fsl.evaluation.precision_recall import RECALL_LEVELS
from fsl.evaluation.summary import summarize_counts
from fsl.evaluation.support import Episodes, draw_support
from fsl.mixing.clipset import ClipSet

NOVEL = {"novel-test": (1_500, make_synthetic_catalog("uvwxyz"))}
POOL = make_clip_set(NOVEL)
QUERIES = make_clip_set({"base-test": (1_500, make_synthetic_catalog("abcdef")), **NOVEL})
SCORER = Scorer(QUERIES)


def draw_episodes(protocol="disjoint", condition="mono", size=5, episode_count=3, seed=0):
    options = {"size": size, "episode_count": episode_count, "seed": seed}
    tables = draw_support(POOL, split="novel-test", protocol=protocol, conditions=[condition], **options)
    return Episodes.from_tables(*tables, POOL.classes, size)


def generate_logits(classes, seed=0, signal=2.0):
    noise = np.random.default_rng(seed).standard_normal((len(classes), len(QUERIES)))
    return (noise - 1.5 + signal * QUERIES.targets[:, classes].T.toarray()).astype(np.float32)


def count_episodes(episodes, logits):
    classes = 6 + np.arange(6 * len(episodes)) % 6
    unscored = episodes.build_unscored_mask(QUERIES, range(len(episodes)))
    return SCORER.count_detections(logits[classes - 6], classes, unscored, reweight=episodes.protocol == "disjoint")


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.sampled_from(["disjoint", "paper"]),
    st.sampled_from(CONDITIONS),
    st.sampled_from([lambda x: x, np.round, np.zeros_like, lambda x: x - 50, lambda x: np.sinh(9 * x)]),
    st.integers(0, 99),
)
def test_metrics_match_scikit_learn(protocol, condition, transform_logits, seed):
    episodes, index = draw_episodes(protocol, condition, episode_count=1, seed=seed), seed % 6
    logits = transform_logits(generate_logits(np.arange(6, 12), seed))
    counts = add_metrics(count_episodes(episodes, logits))
    actual = counts[counts.detector == index].dropna(subset="recall")
    unscored_rows = episodes.build_unscored_mask(QUERIES, range(1))[[index]].indices
    expected = compute_reference_scores(
        QUERIES, logits[index], 6 + index, unscored_rows, reweight=protocol == "disjoint"
    )
    assert set(actual.stratum) == {"all", "polyphony", "snr"}
    assert actual.stratum.tolist() == expected.stratum.tolist()
    np.testing.assert_allclose(actual[list(METRICS)], expected[list(METRICS)], atol=1e-9)


@pytest.mark.parametrize("reweight", [False, True])
def test_metrics_with_unlabelled_clips_match_scikit_learn(reweight):
    empty_ids = QUERIES.ids[::3]
    clips = QUERIES.clips.assign(polyphony=QUERIES.clips.polyphony.mask(QUERIES.clips.clip_id.isin(empty_ids), 0))
    queries = ClipSet(clips, QUERIES.contents[~QUERIES.contents.clip_id.isin(empty_ids)], QUERIES.classes)
    logits, unscored = generate_logits([6]), draw_episodes(episode_count=1).build_unscored_mask(QUERIES, range(1))[:1]
    actual = add_metrics(Scorer(queries).count_detections(logits, np.array([6]), unscored, reweight=reweight))
    expected = compute_reference_scores(queries, logits[0], 6, unscored.indices, reweight=reweight)
    np.testing.assert_allclose(actual.dropna(subset="recall")[list(METRICS)], expected[list(METRICS)], atol=1e-9)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_disjoint_excludes_clips_with_support_recordings(condition):
    episodes, contents = draw_episodes(condition=condition, size=10), QUERIES.contents
    unscored_rows = iterate_unscored_rows(episodes.build_unscored_mask(QUERIES, range(1, 3)), 12)
    for episode in (1, 2):
        for label, support in zip(POOL.classes, episodes.support[episode], strict=True):
            half = episodes.halves.query("episode == @episode and label == @label").recording
            support_contents = contents[contents.clip_id.isin(support)]
            assert len(half) == 4
            assert set(support_contents.recording[support_contents.label == label]) == set(half)
            leaking_clip_ids = contents.clip_id[contents.recording.isin({*half, *support_contents.recording})]
            assert set(QUERIES.ids[next(unscored_rows)]) == set(leaking_clip_ids)


def test_paper_excludes_only_support_clips():
    episodes = draw_episodes("paper")
    unscored_rows = iterate_unscored_rows(episodes.build_unscored_mask(QUERIES, range(3)), 18)
    assert [set(QUERIES.ids[rows]) for rows in unscored_rows] == list(map(set, episodes.support.reshape(18, 5)))


@pytest.mark.parametrize("protocol", ["disjoint", "paper"])
@pytest.mark.parametrize(
    ("condition", "rule"),
    [
        ("mono", "polyphony == 1"),
        ("any", "polyphony >= 1"),
        ("poly", "polyphony >= 2"),
        ("mono-low-snr", "polyphony == 1 and snr in [-5, 0, 5]"),
        ("mono-high-snr", "polyphony == 1 and snr in [10, 15, 20]"),
    ],
)
def test_support_clips_are_distinct_members_of_condition_pool(protocol, condition, rule):
    allowed = POOL.contents[POOL.contents.labelled].merge(POOL.clips[["clip_id", "polyphony"]]).query(rule)
    for episode_support in draw_episodes(protocol, condition, size=20).support:
        for label, support in zip(POOL.classes, episode_support, strict=True):
            assert len(set(support)) == 20
            assert set(support) <= set(allowed.clip_id[allowed.label == label])


@pytest.mark.parametrize(("size", "expected"), [(3, 3), (20, 4)])
def test_support_maximizes_distinct_recordings(size, expected):
    assert set(draw_episodes(size=size).recording_counts.flat) == {expected}


def test_smaller_draw_is_prefix_of_larger_draw():
    np.testing.assert_array_equal(
        draw_episodes(size=3).support, draw_episodes(size=20, episode_count=6).support[:3, :, :3]
    )


def test_support_differs_between_episodes():
    first, second = draw_episodes(size=20, episode_count=2).support
    assert set(first.flat) != set(second.flat)


def test_insufficient_pool_error_reports_required_count():
    with pytest.raises(ShotcallerError, match=r"'u' \(novel-test\) needs 900 'mono' clips.* as few as \d+"):
        draw_episodes(size=900)


def test_reweighting_removes_prevalence_bias_of_disjoint():
    logits = generate_logits(np.arange(6, 12))
    disjoint, paper = (
        count_episodes(draw_episodes(protocol, episode_count=40), logits) for protocol in ("disjoint", "paper")
    )
    assert compute_class_mean(disjoint) == pytest.approx(compute_class_mean(paper), abs=0.005)
    unweighted = disjoint.assign(
        positives=disjoint.scored_positives, weighted_hits=disjoint.hits, weighted_false_alarms=disjoint.false_alarms
    )
    assert compute_class_mean(unweighted) < compute_class_mean(paper) - 0.08


def test_average_precision_of_shuffled_logits_approximates_prevalence():
    logits, episodes = generate_logits(np.arange(6, 12)), draw_episodes(episode_count=10)
    prevalence = QUERIES.targets[:, 6:].mean()
    shuffled = np.random.default_rng(0).permutation(logits, axis=1)
    assert compute_class_mean(count_episodes(episodes, shuffled), "average_precision") == pytest.approx(
        prevalence, rel=0.08
    )
    assert compute_class_mean(count_episodes(episodes, logits), "average_precision") > 4 * prevalence


def make_three_clip_scorer():
    contents = pd.DataFrame({"clip_id": [100, 100, 200, 300], "label": list("abac"), "recording": list("wxyz")})
    clips = pd.DataFrame({"clip_id": [100, 200, 300], "polyphony": [2, 1, 1]})
    return Scorer(ClipSet(clips, contents.assign(snr=0.0, labelled=True), tuple("abc")))


THREE_CLIP_LOGITS = np.array([[1, -4, -1], [-1, -1, -1], [3, -1, 2]], dtype=np.float32)


def test_confusion_divides_false_label_among_true_labels():
    confusion = ConfusionAccumulator(make_three_clip_scorer())
    confusion.add_detections(THREE_CLIP_LOGITS, np.arange(3), None)
    expected = [["a", "a", 1, 2], ["a", "c", 0.5, 2], ["b", "c", 0.5, 1], ["c", "c", 1, 1]]
    assert confusion.build_table().to_numpy().tolist() == expected


def test_worst_errors_list_misclassified_clips():
    errors = find_worst_errors(make_three_clip_scorer(), THREE_CLIP_LOGITS, np.arange(3), None)
    expected = [["a", "miss", 200, -4], ["b", "miss", 100, -1], ["c", "false_alarm", 100, 3]]
    assert errors.drop(columns="detector").to_numpy().tolist() == expected


@pytest.mark.parametrize("kind", ["miss", "false_alarm"])
def test_worst_errors_are_the_largest_that_share_no_soundscape_or_recording(kind):
    logits = generate_logits([6])
    # Clips with the same recording or soundscape get similar logits, as they do from a real detector.
    logits[0, QUERIES.labels.row] += 4 * np.sin(pd.factorize(QUERIES.labels.recording)[0])
    logits[0] += 4 * np.sin(QUERIES.clips.soundscape_id.to_numpy())
    is_positive = QUERIES.targets[:, [6]].toarray()[:, 0]
    error_rows = np.flatnonzero(((logits[0] > 0) != is_positive) & (is_positive == (kind == "miss")))
    contents = QUERIES.contents.query("label == 'u'") if kind == "miss" else QUERIES.contents
    ranked_rows, expected_rows, used_keys = error_rows[np.argsort(-abs(logits[0, error_rows]))][:200], [], set()
    for row in ranked_rows:
        keys = {QUERIES.clips.soundscape_id[row], *contents.recording[contents.clip_id == QUERIES.ids[row]]}
        if keys.isdisjoint(used_keys):
            expected_rows.append(row)
            used_keys |= keys
    errors = find_worst_errors(SCORER, logits, np.array([6]), None)
    assert expected_rows[:5] != list(ranked_rows[:5])
    assert errors.clip_id[errors.error == kind].tolist() == QUERIES.ids[expected_rows[:5]].tolist()


@pytest.mark.parametrize("protocol", ["disjoint", "paper"])
def test_sample_weights_reproduce_weighted_counts(protocol):
    episodes, logits = draw_episodes(protocol, "any", episode_count=1), generate_logits(np.arange(6, 12))
    counts = count_episodes(episodes, logits).query("stratum == 'all'")
    unscored_rows = iterate_unscored_rows(episodes.build_unscored_mask(QUERIES, range(1)), 6)
    for index, rows in enumerate(unscored_rows):
        weights = SCORER.compute_sample_weights(6 + index, rows, reweight=protocol == "disjoint")
        targets = QUERIES.targets[:, [6 + index]].toarray()[:, 0]
        actual = [weights[(logits[index] > 0) & mask].sum() for mask in (targets, ~targets)]
        assert actual == pytest.approx(counts[["weighted_hits", "weighted_false_alarms"]].iloc[index].tolist())


@pytest.mark.parametrize("transform_logits", [lambda x: x, np.round, np.zeros_like])
def test_precision_curve_matches_scikit_learn(transform_logits):
    logits = transform_logits(generate_logits([6]))
    unscored = draw_episodes(episode_count=1).build_unscored_mask(QUERIES, range(1))[:1]
    _, (actual,) = SCORER.score_detectors(logits, np.array([6]), unscored, reweight=True)
    weights = SCORER.compute_sample_weights(6, unscored.indices, reweight=True)
    precisions, recalls, _ = precision_recall_curve(QUERIES.targets[:, [6]].toarray(), logits[0], sample_weight=weights)
    expected = [precisions[np.flatnonzero(recalls >= level - 1e-9)[-1]] for level in RECALL_LEVELS]
    np.testing.assert_allclose(actual, expected)


def test_non_finite_logits_are_rejected():
    logits = np.array([[np.nan, np.inf, 0]], dtype=np.float32)
    with pytest.raises(ShotcallerError, match="2 non-finite logits"):
        make_three_clip_scorer().count_detections(logits, np.arange(1), None, reweight=False)


def test_stratum_mean_excludes_class_without_positives():
    counts = count_episodes(draw_episodes(), generate_logits(np.arange(6, 12), signal=50) - 20)
    counts = counts.assign(classes="novel", episode=counts.detector // 6, support_recordings=4)
    counts.loc[(counts.label == "u") & (counts.level == 2), ["positives", "scored_positives", "hits"]] = 0
    row = summarize_counts(counts).query("stratum == 'polyphony' and level == 2 and metric == 'f_measure'").iloc[0]
    assert (row["mean"], row.n_classes) == (1, 5)


def simulate_detector_without_leak(cause):
    """Return logits that ignore the support, and whose errors depend on the clips' polyphony or split."""
    clips = QUERIES.clips
    difficulty = 0.8 * (clips.polyphony - 1) if cause == "polyphony" else 2.0 * (clips.split == "novel-test")
    signs = 1 - 2 * QUERIES.targets[:, 6:].T.toarray()
    return (generate_logits(np.arange(6, 12), signal=3.5) - 0.5 + signs * difficulty.to_numpy()).astype(np.float32)


@pytest.mark.parametrize("cause", ["polyphony", "split"])
@pytest.mark.parametrize("metric", METRICS)
def test_disjoint_agrees_with_paper_for_a_detector_without_leak(cause, metric):
    logits = simulate_detector_without_leak(cause)
    disjoint, paper = (
        count_episodes(draw_episodes(protocol, "any", episode_count=40), logits) for protocol in ("disjoint", "paper")
    )
    assert compute_class_mean(disjoint, metric) == pytest.approx(compute_class_mean(paper, metric), abs=0.005)


def test_counts_without_weighted_columns_are_weighted_by_class():
    counts = pd.DataFrame(
        {"positives": [20], "negatives": 80.0, "scored_positives": 10, "scored_negatives": 20, "hits": 5}
    ).assign(false_alarms=5, weighted_hits=np.nan, weighted_false_alarms=np.nan)
    scores = add_metrics(counts).loc[0, ["recall", "precision", "f_measure"]]
    assert scores.tolist() == pytest.approx([1 / 2, 1 / 3, 2 / 5])


@pytest.mark.parametrize("protocol", ["disjoint", "paper"])
def test_chance_level_equals_f_measure_of_always_positive_detector(protocol):
    def summarize_logits(logits):
        counts = count_episodes(draw_episodes(protocol), logits)
        return summarize_counts(counts.assign(classes="novel", episode=counts.detector // 6, support_recordings=4))

    summary = summarize_logits(generate_logits(np.arange(6, 12)))
    always_positive = summarize_logits(np.ones((6, len(QUERIES)), np.float32))
    assert set(summary.stratum) == {"all", "polyphony", "snr"}
    np.testing.assert_allclose(
        summary.chance_level, always_positive["mean"].where(always_positive.metric == "f_measure")
    )


def test_split_indices_follow_the_split_column():
    assert QUERIES.split_indices.tolist() == (QUERIES.clips.split == "novel-test").tolist()


@pytest.mark.parametrize("class_index", [0, 6])
def test_first_n_scores_equal_those_of_all_base_clips(class_index):
    weight, logits = get_base_clip_weight("first-n"), generate_logits([class_index])
    unscored = sparse.csr_array(np.random.default_rng(0).random(logits.shape) < 0.2)
    # The same clips, with each one of the base split repeated under consecutive ids.
    rows = np.repeat(np.arange(len(QUERIES)), np.where(QUERIES.is_in_base_split, weight, 1))
    clips = QUERIES.clips.iloc[rows].assign(new_id=QUERIES.ids[0] + np.arange(len(rows))).reset_index(drop=True)
    contents = QUERIES.contents.merge(clips[["clip_id", "new_id"]])
    repeated = ClipSet(*(table.assign(clip_id=table.new_id) for table in (clips, contents)), QUERIES.classes)

    classes, scorer = np.array([class_index]), Scorer(QUERIES, weight)
    actual = add_metrics(scorer.count_detections(logits, classes, unscored, reweight=False))
    expected = add_metrics(
        Scorer(repeated).count_detections(logits[:, rows], classes, unscored[:, rows], reweight=False)
    )
    pd.testing.assert_frame_equal(actual[list(METRICS)], expected[list(METRICS)])
    sample_weights = scorer.compute_sample_weights(class_index, unscored.indices, reweight=False)
    assert sample_weights.sum() == expected.positives[0] + expected.negatives[0]
