"""Error rates and power of the hypothesis tests, in seeded simulations. `pytest -s` prints the figures."""

import re

import numpy as np
import pandas as pd
import pytest

from fsl.analysis.contrasts import estimate_contrast
from fsl.analysis.hypotheses import CLAIMS
from fsl.analysis.hypothesis_tests import evaluate_claims

EPISODE_COUNT, CLASS_COUNT = 20, 10


class SimulatedScoreIndex:
    """Scores with random class effects and class-cell interactions. A cell's true effect is `get_effect(key)`."""

    def __init__(self, rng, get_effect=lambda key: 0):
        self.rng, self.get_effect, self.cache = rng, get_effect, {}
        self.class_effects = {class_set: rng.normal(0, 0.1, CLASS_COUNT) for class_set in ("base", "novel")}

    def get_scores(self, key, metric="f_measure"):
        class_set = key.get("classes", "novel")
        cache_key = (metric, *sorted((key | {"classes": class_set}).items()))
        if cache_key not in self.cache:
            noise = self.rng.normal(0, 0.03, CLASS_COUNT) + self.rng.normal(0, 0.06, (EPISODE_COUNT, CLASS_COUNT))
            scores = 0.4 + self.get_effect(key) + self.class_effects[class_set] + noise
            labels = [f"{class_set}{index}" for index in range(CLASS_COUNT)]
            self.cache[cache_key] = pd.DataFrame(scores, columns=labels)
        return self.cache[cache_key]


class ScoreIndexWithoutAnySupport(SimulatedScoreIndex):
    """The default grid of 0.2.0, which lacks the condition `any`."""

    def get_scores(self, key, metric="f_measure"):
        return None if key["support"] == "any" else super().get_scores(key, metric)


def compute_verdicts(score_index):
    results = evaluate_claims(score_index, None, {"base": [], "novel-test": []}, encoders=["e"], protocol="disjoint")
    return results.set_index("claim").verdict


@pytest.mark.slow
def test_family_wise_error_rate_is_controlled_under_null():
    rng = np.random.default_rng(0)
    # This claim is true under the null hypothesis.
    true_claim = "DFSL loses under 0.05 of base F (n = 5, mono support)"
    runs = [compute_verdicts(SimulatedScoreIndex(rng)).drop(true_claim) for _ in range(100)]
    error_rate = np.mean([verdicts.isin(["holds", "reversed"]).any() for verdicts in runs])
    tested_count = (runs[0] != "not tested").sum()
    print(f"\n{tested_count} claims; runs with any false finding: {error_rate:.1%}")
    assert tested_count > 50
    assert error_rate <= 0.06


@pytest.fixture(scope="module")
def verdicts_with_dfsl_effect():
    """A row for each of 20 runs in which DFSL scores 0.12 higher."""
    rng = np.random.default_rng(0)
    indices = (SimulatedScoreIndex(rng, lambda key: 0.12 * (key["method"] == "dfsl")) for _ in range(20))
    return pd.DataFrame(list(map(compute_verdicts, indices)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ("At n = 5, DFSL beats prototype in novel F (mono support)", "holds"),
        ("At n = 30, logistic beats DFSL in novel F (mono support)", "reversed"),
    ],
)
def test_true_effect_is_detected_with_correct_sign(verdicts_with_dfsl_effect, claim, expected):
    power = (verdicts_with_dfsl_effect[claim] == expected).mean()
    print(f"\neffect of 0.12, '{expected}' in {power:.0%}")
    assert power >= 0.9


def test_polyphonic_claims_are_tested_on_any_support():
    def get_effect(key):
        return {"any": 0.2, "poly": -0.2}.get(key["support"], 0)

    verdicts = compute_verdicts(SimulatedScoreIndex(np.random.default_rng(0), get_effect))
    assert verdicts["At polyphony 4, novel F is higher with 'any' support than 'mono' (dfsl, n = 5)"] == "holds"
    assert verdicts["At polyphony 1, novel F is higher with 'mono' support than 'any' (dfsl, n = 5)"] == "reversed"


def test_polyphonic_claims_are_not_tested_without_any_support():
    verdicts = compute_verdicts(ScoreIndexWithoutAnySupport(np.random.default_rng(0)))
    assert verdicts[verdicts.index.str.contains("'any'")].tolist() == ["not tested"] * 17


def test_no_pairwise_claim_states_a_superlative():
    assert {bool(re.search(r"\b(best|highest|lowest|most|top)\b", claim.text)) for claim in CLAIMS} == {False}


@pytest.mark.slow
def test_single_comparison_has_nominal_error_rate():
    rng, is_false_positive = np.random.default_rng(0), []
    for _ in range(600):
        score_index = SimulatedScoreIndex(rng)
        first, second = (score_index.get_scores({"method": method}) for method in "ab")
        low, high = estimate_contrast([(1, first), (-1, second)]).compute_interval()
        is_false_positive.append(not low < 0 < high)
    print(f"\nfalse positives in single comparisons: {np.mean(is_false_positive):.1%}")
    assert 0.01 < np.mean(is_false_positive) <= 0.06
