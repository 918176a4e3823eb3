"""Selecting the encoder, method and support set for a labelling budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.analysis.contrasts import Effect, RunScoreIndex, estimate_contrast
from fsl.analysis.hypothesis_tests import get_main_protocol
from fsl.config.method_registry import format_method_name, get_method_info
from fsl.errors import ShotcallerError
from fsl.runs import Run

# A stratum's name and level.
type Stratum = tuple[str, int]

CONFIGURATION_COLUMNS = ["encoder", "method", "n_support", "support"]
OVERALL_STRATUM: Stratum = ("all", 0)
# A detector that is nearly always positive exceeds the chance level slightly, in every episode.
MIN_MARGIN_OVER_CHANCE = 0.02
MAX_RESELECTED_CONFIGURATIONS = 6


class Configuration(TypedDict):
    """The values of the `CONFIGURATION_COLUMNS`: a cell, without its protocol."""

    encoder: str
    method: str
    n_support: int
    support: str


@dataclass(frozen=True)
class Recommendation:
    """The advice for one budget. `best` and `safest` are None if no configuration exceeds the chance level."""

    best: Configuration | None
    safest: Configuration | None
    sentences: list[str]
    # Of `best` in the expected conditions, or else of the highest-scoring configuration.
    f_measure: float
    chance_level: float


def _read_candidates(run: Run) -> pd.DataFrame:
    """Return the summary rows of novel F-measure under the main protocol, for the recommendable methods."""
    protocol, summary = get_main_protocol(run.experiment.evaluation.protocols), run.summary
    rows = summary[(summary.classes == "novel") & (summary.metric == "f_measure") & (summary.protocol == protocol)]
    methods = [name for name in rows.method.unique() if get_method_info(name).is_recommendable]
    return rows[rows.method.isin(methods)]


def list_budgets(run: Run) -> list[int]:
    """Return the number of recordings that each support size of `run` requires, sorted and without duplicates."""
    return sorted(set(_read_candidates(run).groupby("n_support").max_support_recordings.max().astype(int)))


def _select_candidates(run: Run, budget: int) -> pd.DataFrame:
    """Return the candidates within `budget`, with the `margin` of their interval over the chance level."""
    rows = _read_candidates(run)
    if rows.empty:
        raise ShotcallerError(f"The run {run.id} has no scores for novel classes to advise from.")
    if rows.chance_level.isna().all():
        raise ShotcallerError(f"The run {run.id} has a missing or damaged counts.parquet, so it has no chance level.")
    min_budget = int(rows.max_support_recordings.min())
    if budget < min_budget:
        raise ShotcallerError(
            f"budget={budget} is too small: this run's smallest support sets take {min_budget} recordings. "
            f"Run it with support.sizes={budget}."
        )
    rows = rows[rows.max_support_recordings <= budget]
    # On annotated recordings, a rare condition scores few classes, so its mean is not comparable with the others.
    overall_rows = rows[rows.stratum == "all"]
    max_class_counts = overall_rows.groupby(["encoder", "method", "n_support"]).n_classes.transform("max")
    rows = rows.merge(overall_rows.loc[overall_rows.n_classes == max_class_counts, CONFIGURATION_COLUMNS])
    lower_limits = rows.episode_ci_low.fillna(rows["mean"])
    return rows.assign(level=rows.level.fillna(0).astype(int), margin=lower_limits - rows.chance_level)


def recommend_configuration(
    run: Run,
    budget: int,
    *,
    polyphony: int | None = None,
    snr: float | None = None,
    support_descriptions: Mapping[str, str] = MappingProxyType({}),
) -> Recommendation:
    """Select the best and the safest configuration of `run`.

    The best has the highest novel F-measure in the expected conditions. The safest has the lowest maximum regret
    over all strata. Both must exceed the chance level, overall and in the expected conditions: their interval over
    episodes must lie `MIN_MARGIN_OVER_CHANCE` above it.

    Args:
        run: The run whose scores are used.
        budget: The maximum number of distinct recordings of a class in any support set.
        polyphony: The expected number of simultaneous sounds. The nearest tested level is used.
        snr: The expected SNR in decibels. The nearest tested level is used. With `polyphony`, both scores are averaged.
        support_descriptions: For each support condition, the noun phrase that describes its clips in the sentences.
    """
    protocol, candidates = get_main_protocol(run.experiment.evaluation.protocols), _select_candidates(run, budget)
    # Each has a row for each configuration, and a column for each stratum.
    scores, chance_levels, margins = (
        candidates.pivot(index=CONFIGURATION_COLUMNS, columns=["stratum", "level"], values=column)
        for column in ("mean", "chance_level", "margin")
    )
    strata, strata_text = _select_expected_strata(scores, polyphony, snr)
    exceeds_chance = margins >= MIN_MARGIN_OVER_CHANCE
    eligible_scores = scores[exceeds_chance[[OVERALL_STRATUM, *strata]].all(axis=1)]
    expected_scores = (scores if eligible_scores.empty else eligible_scores)[strata].mean(axis=1)
    ranking = expected_scores.sort_values(ascending=False, kind="stable")
    f_measure, chance_level = float(ranking.iloc[0]), float(chance_levels[strata].mean(axis=1)[ranking.index[0]])
    score_text = f"{f_measure:.2f} {strata_text}, against a chance level of {chance_level:.2f}"
    if eligible_scores.empty:
        scope = "" if strata == [OVERALL_STRATUM] else " both overall and in the expected conditions"
        sentences = [
            f"With up to {budget} recordings of a sound, nothing is recommended: "
            f"no method clearly beats a detector that always answers yes{scope}.",
            f"The highest F-measure is {score_text}. Try more recordings, or another encoder or method.",
        ]
        return Recommendation(None, None, sentences, f_measure, chance_level)

    max_regrets = (eligible_scores.max() - eligible_scores).max(axis=1)
    best, safest = _make_configuration(*ranking.index[0]), _make_configuration(*max_regrets.idxmin())
    score_index = RunScoreIndex(run)
    best_text = _format_configuration(best, support_descriptions)
    sentences = [f"With up to {budget} recordings of a sound, use {best_text}: F-measure {score_text}."]
    sentences += _describe_class_coverage(run, candidates, best)
    held_out_score = f_measure - _estimate_selection_bias(score_index, ranking.index, protocol, strata)
    if f"{held_out_score:.2f}" != f"{f_measure:.2f}":
        sentences.append(
            f"It was selected on the classes that score it. On other classes, expect {held_out_score:.2f}."
        )
    advantage = _estimate_difference(score_index, (best, "f_measure"), (best, "chance_level"), protocol, strata)
    if not advantage.compute_interval()[0] > 0:
        sentences.append("It beats chance on this run's classes, but they are too few or varied to predict others.")
    if len(ranking) > 1:
        second = _make_configuration(*ranking.index[1])
        lead = _estimate_difference(score_index, (best, "f_measure"), (second, "f_measure"), protocol, strata)
        lead_text = _format_lead(lead, comparison_count=len(scores) - 1)
        second_text = _format_configuration(second, support_descriptions)
        # Annotated recordings can exclude different classes or episodes from the two.
        shared_text = f"On the classes and episodes that both score, it does not lead {second_text}."
        sentences.append(shared_text if lead.mean < 0 else f"It leads {second_text} by {lead_text}.")
    # Unmixed clips with one label each have only `all` and polyphony 1.
    if len(scores.columns) > 2:
        safest_text = "the same" if safest == best else _format_configuration(safest, support_descriptions)
        sentences.append(
            f"If conditions are unknown, the safest is {safest_text}: "
            f"at no polyphony or SNR is it more than {max_regrets.min():.2f} below the best that beats chance overall."
        )
        is_at_chance = (scores.notna() & ~exceeds_chance).loc[max_regrets.idxmin()]
        if stratum_names := [_format_stratum(*stratum) for stratum in sorted(is_at_chance.index[is_at_chance])]:
            sentences.append(f"It does not clearly beat chance at {', '.join(stratum_names)}.")
    if protocol == "paper":
        sentences.append("These scores are too high for new recordings, since the paper protocol reuses the support's.")
    return Recommendation(best, safest, sentences, f_measure, chance_level)


def _describe_class_coverage(run: Run, candidates: pd.DataFrame, configuration: Configuration) -> list[str]:
    """Return a sentence if `configuration` excludes some test classes of annotated recordings."""
    if run.experiment.source.kind != "annotated":
        return []
    scored_count = candidates.merge(pd.DataFrame([configuration])).n_classes.max()
    class_count = len(run.record["classes"]["novel-test"])
    sentence = f"That score is over {scored_count} of the {class_count} test classes: the rest lack annotations."
    return [sentence] if scored_count < class_count else []


def _make_configuration(encoder: str, method: str, n_support: int, support: str) -> Configuration:
    return {"encoder": encoder, "method": method, "n_support": int(n_support), "support": support}


def _format_configuration(configuration: Configuration, support_descriptions: Mapping[str, str]) -> str:
    support = configuration["support"]
    clips = support_descriptions.get(support, "clips" if support == "any" else f"{support} clips")
    method = format_method_name(configuration["method"])
    return f"{method} on {configuration['encoder']} with {configuration['n_support']} {clips}"


def _format_stratum(stratum: str, level: int) -> str:
    return f"polyphony {level}" if stratum == "polyphony" else f"{level} dB SNR"


def _select_expected_strata(
    scores: pd.DataFrame, polyphony: int | None, snr: float | None
) -> tuple[list[Stratum], str]:
    """Return the columns of `scores` that are nearest to `polyphony` and `snr`, and a phrase that describes them."""
    strata, phrases = [], []
    for stratum, requested_level in (("polyphony", polyphony), ("snr", snr)):
        if requested_level is None:
            continue
        levels = [level for name, level in scores.columns if name == stratum]
        if not levels:
            raise ShotcallerError(
                f"{stratum}={requested_level}: this run has no scores by {stratum}. Omit --{stratum}."
            )
        nearest_level = min(levels, key=lambda level: abs(level - requested_level))
        qualifier = "" if nearest_level == requested_level else " (the nearest tested)"
        strata.append((stratum, nearest_level))
        phrases.append(f"at {_format_stratum(stratum, nearest_level)}{qualifier}")
    if not strata:
        return [OVERALL_STRATUM], "overall"
    return strata, " and ".join(phrases) + (", averaged" if len(phrases) > 1 else "")


def _estimate_difference(
    score_index: RunScoreIndex,
    first: tuple[Configuration, str],
    second: tuple[Configuration, str],
    protocol: str,
    strata: list[Stratum],
) -> Effect:
    """Return `first` minus `second`, averaged over `strata`. Each is a configuration and a metric."""
    terms = []
    for sign, (configuration, metric) in ((1, first), (-1, second)):
        for stratum, level in strata:
            key = {**configuration, "protocol": protocol, "stratum": stratum, "level": level}
            scores = score_index.get_scores(key, metric)
            if scores is not None:
                terms.append((sign / len(strata), scores))
    return estimate_contrast(terms)


def _estimate_selection_bias(
    score_index: RunScoreIndex, ranking: pd.Index, protocol: str, strata: list[Stratum]
) -> float:
    class_means = {}
    for index, values in enumerate(ranking[:MAX_RESELECTED_CONFIGURATIONS]):
        key = {**_make_configuration(*values), "protocol": protocol}
        tables = [score_index.get_scores({**key, "stratum": stratum, "level": level}) for stratum, level in strata]
        if means := [table.mean() for table in tables if table is not None]:
            class_means[index] = pd.concat(means, axis=1).mean(axis=1)
    return compute_selection_bias(pd.DataFrame(class_means).dropna().to_numpy())


def compute_selection_bias(scores: NDArray[np.float64]) -> float:
    """Return how much the best mean of `scores` (classes, configurations) exceeds its leave-one-class-out estimate."""
    if len(scores) < 2:
        return 0.0
    selected = (scores.sum(axis=0) - scores).argmax(axis=1)
    return max(0.0, float(scores.mean(axis=0).max() - scores[range(len(scores)), selected].mean()))


def _format_lead(lead: Effect, comparison_count: int) -> str:
    # The best configuration was selected from all the candidates, so its interval must allow for every comparison.
    low, high = lead.compute_interval(comparison_count)
    verdict = "a clear lead" if low > 0 else "which may be noise"
    interval_text = "" if pd.isna(low) else f" ({low:+.3f} to {high:+.3f})"
    return f"{lead.mean:.3f}{interval_text}, {verdict}"
