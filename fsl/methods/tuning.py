"""Selecting one hyperparameter value by novel-class F-measure on the validation classes."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from fsl.config.methods import ThresholdChoice
from fsl.evaluation.counts import Scorer, get_base_clip_weight, is_reweighted, iterate_unscored_rows
from fsl.evaluation.support import Episodes
from fsl.methods.base import FitResult, Learner
from fsl.methods.context import MethodContext
from fsl.methods.episode_runner import iterate_logit_batches

MAX_TRIALS_WITHOUT_IMPROVEMENT = 2
# The fractions of the validation queries that the candidate thresholds detect.
DETECTION_RATES = np.geomspace(0.8, 0.0005, 64)
# The most logits from which the candidate thresholds are estimated.
MAX_QUANTILE_LOGITS = 200_000


def tune_count(
    name: str,
    counts: Iterable[int],
    create_learner: Callable[[int], Learner],
    context: MethodContext,
    validation: Episodes,
    threshold: ThresholdChoice,
) -> FitResult:
    """Select the value in `counts` that maximizes novel-class F-measure on the `validation` episodes.

    Cost grows with the count, so counts are tried in ascending order until `MAX_TRIALS_WITHOUT_IMPROVEMENT`
    consecutive ones are no better. If `threshold` is `tuned`, each count is scored at its own best threshold.
    The result's state holds the selected count under `name`.
    """
    scores: dict[float, float] = {}
    for count in sorted(set(counts)):
        thresholds = None if threshold == "tuned" else [0.0]
        scores[count] = max(sweep_thresholds(create_learner(count), context, validation, thresholds).values())
        best_count = max(scores, key=scores.__getitem__)
        if sum(tried_count > best_count for tried_count in scores) == MAX_TRIALS_WITHOUT_IMPROVEMENT:
            break
    return _select_best_value(name, scores)


def select_nearest_count(name: str, counts: Iterable[int], default_count: int) -> FitResult:
    """Return a state with the value in `counts` that is nearest to `default_count`, under `name`."""
    return FitResult({name: torch.tensor(min(sorted(counts), key=lambda count: abs(count - default_count)))})


def tune_threshold(
    learner: Learner, context: MethodContext, validation: Episodes, thresholds: Sequence[float] | None = None
) -> FitResult:
    """Select the logit with the highest F-measure in `sweep_thresholds`, which has the same parameters."""
    return _select_best_value("threshold", sweep_thresholds(learner, context, validation, thresholds))


def sweep_thresholds(
    learner: Learner, context: MethodContext, validation: Episodes, thresholds: Sequence[float] | None = None
) -> dict[float, float]:
    """Return the mean novel-class F-measure on the `validation` episodes at each logit in `thresholds`.

    By default they are 0, and the quantiles of the logits at `DETECTION_RATES`.
    """
    queries = context.get_queries("val")
    scorer, curves, class_indices = Scorer(queries.clips, get_base_clip_weight(validation.protocol)), [], []
    values = None if thresholds is None else np.unique(np.array(thresholds, np.float32))
    for batch in iterate_logit_batches(learner, queries, validation, include_base=False):
        values = _list_candidate_thresholds(batch.logits) if values is None else values
        unscored = iterate_unscored_rows(batch.unscored, len(batch.logits))
        for logits, class_index, unscored_rows in zip(batch.logits, batch.class_indices, unscored, strict=True):
            weights = scorer.compute_sample_weights(
                class_index, unscored_rows, reweight=is_reweighted(validation.protocol)
            )
            curves.append(_compute_f_measures(logits, weights, scorer.positives[class_index], values))
            class_indices.append(class_index)
    means = pd.DataFrame(curves, columns=values).groupby(np.array(class_indices)).mean().mean().fillna(0)
    return {float(threshold): float(score) for threshold, score in zip(means.index, means, strict=True)}


def _list_candidate_thresholds(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    sample = logits.ravel()[:: logits.size // MAX_QUANTILE_LOGITS + 1]
    quantiles = np.quantile(sample, 1 - DETECTION_RATES)
    return np.unique(np.append(quantiles, 0).astype(np.float32))


def _compute_f_measures(
    logits: NDArray[np.float32],
    weights: NDArray[np.float64],
    positive_rows: NDArray[np.int64],
    thresholds: NDArray[np.float32],
) -> NDArray[np.float64]:
    """Return one detector's F-measure at each of the ascending `thresholds`, or NaN if it has no scored positive."""
    exceeded_counts = np.searchsorted(thresholds, logits)

    def sum_detected_weights(rows: NDArray[np.int64] | slice) -> NDArray[np.float64]:
        sums = np.bincount(exceeded_counts[rows], weights[rows], minlength=len(thresholds) + 1)
        return np.cumsum(sums[:0:-1], dtype=np.float64)[::-1]

    positive_weight = weights[positive_rows].sum() or np.nan
    return 2 * sum_detected_weights(positive_rows) / (sum_detected_weights(slice(None)) + positive_weight)


def _select_best_value(name: str, scores: dict[float, float]) -> FitResult:
    best_value = max(scores, key=scores.__getitem__)
    tuning = pd.DataFrame({"setting": name, "value": list(scores), "f_measure": list(scores.values())})
    return FitResult({name: torch.tensor(best_value)}, tuning=tuning.assign(chosen=tuning.value == best_value))
