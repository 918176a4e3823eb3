"""Testing the papers' claims on a run, and measuring its methods' forgetting of base classes."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fsl.analysis.contrasts import (
    Effect,
    RunScoreIndex,
    ScoreIndex,
    ScoreKey,
    Term,
    average_scores,
    classify_interval,
    estimate_contrast,
)
from fsl.analysis.hypotheses import CLAIMS, UNRESTRICTED_SUPPORT
from fsl.config.method_registry import BASE_METHODS, METHODS, get_method_info
from fsl.runs import Run
from fsl.store import schemas

VERDICT_COLUMNS = [
    *("paper", "section", "claim", "encoder", "metric"),
    *("verdict", "effect", "low", "high", "classes", "note"),
]
FORGETTING_COLUMNS = ["encoder", "method", "metric", "before", "after", "chance_level", "change", "low", "high"]
# These do not modify the base classifier, so their base scores equal its own.
BASE_PRESERVING_METHODS = tuple(name for name, info in METHODS.items() if info.preserves_base)


def get_main_protocol(protocols: Sequence[str]) -> str:
    """Return the first of `protocols`, preferring any to `paper`, whose support and queries share recordings."""
    return min(protocols, key=lambda name: name == "paper")


def evaluate_run_claims(run: Run) -> pd.DataFrame:
    """Return the result of `evaluate_claims` for `run`, under its main protocol."""
    experiment = run.experiment
    return evaluate_claims(
        RunScoreIndex(run),
        run.read_table(schemas.CONFUSION, filters=schemas.build_filters(method="dfsl", n_support=5)),
        run.record["classes"],
        encoders=experiment.encoders,
        protocol=get_main_protocol(experiment.evaluation.protocols),
        unrestricted_support="any" if "any" in experiment.support.conditions else "mono",
        base_method=next((name for name in BASE_PRESERVING_METHODS if name in experiment.methods), "base"),
    )


def evaluate_claims(
    score_index: ScoreIndex,
    confusion: pd.DataFrame,
    classes: Mapping[str, list[str]],
    *,
    encoders: Sequence[str],
    protocol: str,
    unrestricted_support: str = "mono",
    base_method: str = "base",
) -> pd.DataFrame:
    """Return the `VERDICT_COLUMNS` of every claim. A verdict is `holds`, `reversed`, `unclear` or `not tested`.

    Args:
        score_index: The scores to test.
        confusion: The `CONFUSION` rows of DFSL at n = 5.
        classes: The labels of `base` and of `novel-test`.
        encoders: A claim that names no encoder has a row for each of these.
        protocol: The protocol whose scores are used.
        unrestricted_support: The condition that replaces `UNRESTRICTED_SUPPORT`.
        base_method: The method whose base scores replace those of the method `base`.
    """

    def resolve_key(claim_key: ScoreKey, encoder: str) -> ScoreKey:
        key: ScoreKey = {"encoder": encoder, "protocol": protocol, **claim_key}
        if key["support"] == UNRESTRICTED_SUPPORT:
            key["support"] = unrestricted_support
        if key["method"] == "base":
            key["method"] = base_method
        return key

    measurements = []
    for claim in CLAIMS:
        is_per_encoder = claim.terms and "encoder" not in claim.terms[0][1]
        for encoder in encoders if is_per_encoder else [""]:
            terms = [(weight, resolve_key(key, encoder)) for weight, key in claim.terms]
            if claim.metric == "confusion":
                effect = _estimate_confusion_asymmetry(score_index, confusion, terms[0][1], classes)
            else:
                effect = claim.untestable_reason or _estimate_effect(score_index, terms, claim.metric)
            measurements.append((claim, encoder, effect))
    tested_count = sum(isinstance(effect, Effect) for _, _, effect in measurements)
    rows = []
    for claim, encoder, effect in measurements:
        labels = (claim.paper, claim.section, claim.text.format(support=unrestricted_support), encoder, claim.metric)
        if isinstance(effect, str):
            rows.append((*labels, "not tested", np.nan, np.nan, np.nan, 0, effect))
        else:
            low, high = effect.compute_interval(tested_count)
            verdict = classify_interval(low + claim.offset, high + claim.offset, above="holds", below="reversed")
            rows.append((*labels, verdict, effect.mean, low, high, effect.class_count, ""))
    return pd.DataFrame(rows, columns=VERDICT_COLUMNS)


def _estimate_effect(score_index: ScoreIndex, terms: list[tuple[float, ScoreKey]], metric: str) -> Effect | str:
    """Return the weighted sum of `terms` in `metric`, or a description of the missing data."""
    terms_by_class_set: dict[str, list[Term]] = defaultdict(list)
    for weight, key in terms:
        scores = score_index.get_scores(key, metric)
        if scores is None:
            return _describe_missing_scores(key)
        terms_by_class_set[key.get("classes", "novel")].append((weight, scores))
    effect = estimate_contrast(*terms_by_class_set.values())
    return effect if effect.class_count >= 2 else "needs at least 2 classes with such clips"


def _describe_missing_scores(key: ScoreKey) -> str:
    stratum = f", clips at {key['stratum']} {key['level']}" if "level" in key else ""
    return f"needs {key['encoder']}, {key['method']}, {key['support']} support, n = {key['n_support']}{stratum}"


def _estimate_confusion_asymmetry(
    score_index: ScoreIndex, confusion: pd.DataFrame, key: ScoreKey, classes: Mapping[str, list[str]]
) -> Effect | str:
    """Return the base-as-novel confusion rate minus the novel-as-base rate, paired by novel class."""
    base_labels, novel_labels = classes["base"], classes["novel-test"]
    if score_index.get_scores(key) is None or len(novel_labels) < 2:
        return _describe_missing_scores(key)
    is_in_cell = (confusion[list(key)] == pd.Series(key)).all(axis=1)
    matrix = build_confusion_matrix(confusion[is_in_cell], [*base_labels, *novel_labels])
    base_as_novel = matrix.loc[base_labels, novel_labels].mean(axis=0)
    novel_as_base = matrix.loc[novel_labels, base_labels].mean(axis=1)
    return estimate_contrast([(1, base_as_novel.to_frame().T), (-1, novel_as_base.to_frame().T)])


def build_confusion_matrix(confusion: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """Return `count / clips` of one cell's `confusion` rows. Rows are true `labels`, and columns predicted ones."""
    rates = confusion.assign(rate=confusion["count"] / confusion.clips)
    matrix = rates.pivot(index="true_label", columns="predicted_label", values="rate")
    return matrix.reindex(index=labels, columns=labels).fillna(0)


def read_confusion_matrix(run: Run, cell: Mapping[str, object]) -> pd.DataFrame:
    """Return the confusion matrix of `cell`, which has the keys of a `CellKey`. Base classes precede novel ones."""
    classes = run.record["classes"]
    confusion = run.read_table(schemas.CONFUSION, filters=schemas.build_filters(**cell))
    return build_confusion_matrix(confusion, [*classes["base"], *classes["novel-test"]])


def measure_forgetting(run: Run) -> pd.DataFrame:
    """Return the `FORGETTING_COLUMNS`: base scores before and after adding the novel classes.

    Each method that may change them has rows, if the run also scored its unmodified base classifier. The scores are
    those of the first support size and condition.
    """
    experiment, score_index = run.experiment, RunScoreIndex(run)
    shared_key: ScoreKey = {
        "protocol": get_main_protocol(experiment.evaluation.protocols),
        "classes": "base",
        "n_support": experiment.support.sizes[0],
        "support": experiment.support.conditions[0],
    }
    methods = [name for name in experiment.methods if name not in (*BASE_PRESERVING_METHODS, *BASE_METHODS.values())]
    rows = []
    for encoder, method, metric in itertools.product(experiment.encoders, methods, ("f_measure", "average_precision")):
        key: ScoreKey = {**shared_key, "encoder": encoder, "method": method}
        before, after = _find_reference_scores(score_index, key, metric), score_index.get_scores(key, metric)
        if before is not None and after is not None:
            change = estimate_contrast([(1, after), (-1, before)])
            means = (average_scores(before), average_scores(after), score_index.get_chance_level(key, metric))
            rows.append((encoder, method, metric, *means, change.mean, *change.compute_interval()))
    return pd.DataFrame(rows, columns=FORGETTING_COLUMNS)


def _find_reference_scores(score_index: ScoreIndex, key: ScoreKey, metric: str) -> pd.DataFrame | None:
    """Return the scores of the unmodified base classifier that the method of `key` starts from, if there are any."""
    variant = get_method_info(key["method"]).variant
    for method in BASE_PRESERVING_METHODS if variant == "full" else (BASE_METHODS[variant],):
        scores = score_index.get_scores({**key, "method": method}, metric)
        if scores is not None:
            return scores
    return None
