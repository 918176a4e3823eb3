"""The regression gate: which cells' scores fell by more than a tolerance."""

import math
from functools import partial

import pandas as pd

from fsl.analysis.comparison import align_tables, compare_tables
from fsl.analysis.contrasts import Effect
from fsl.analysis.replicates import ScoreTable, read_score_tables
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.runs import Run
from fsl.runs.study import Study

DEFAULT_TOLERANCE = 0.01
# The fewest classes for which the power of the test over classes was simulated.
MIN_CLASS_COUNT = 10
# The values of these columns are clear without the column's name.
NAME_COLUMNS = ("encoder", "method", "protocol", "support")


def compare_with_baseline(
    baseline: Run | Study, candidate: Run | Study, metric: str = "f_measure", tolerance: float = DEFAULT_TOLERANCE
) -> pd.DataFrame:
    """Return the rows of `compare_for_gate`, with a replaced encoder compared with its replacement."""
    first, second = align_tables(*read_score_tables([baseline, candidate], metric))
    _check_encoders_correspond(first, second)
    return compare_for_gate(first, second, metric, tolerance)


def compare_for_gate(baseline: ScoreTable, candidate: ScoreTable, metric: str, tolerance: float) -> pd.DataFrame:
    """Return the rows of `compare_tables`, tested over episodes where the test over classes has too little power.

    Raises:
        ShotcallerError: If a cell has no paired test.
    """
    results = compare_tables(baseline, candidate, metric, partial(_prefers_episodes, tolerance))
    check_testable(results)
    return results


def _prefers_episodes(
    tolerance: float, baseline_score: float, by_class: Effect, by_episode: Effect, cell_count: int
) -> bool:
    """Return whether to test `by_episode`. It ignores the variance between classes, so it is only the fallback."""
    class_high, episode_high = (effect.compute_interval(cell_count)[1] for effect in (by_class, by_episode))
    if math.isnan(class_high):
        return True
    detects_zero_score = class_high - by_class.mean < baseline_score - tolerance
    has_power = by_class.class_count >= MIN_CLASS_COUNT and detects_zero_score
    return not has_power and episode_high < class_high


def check_testable(results: pd.DataFrame) -> None:
    """Raise `ShotcallerError` unless every row of a comparison is a paired test, so that no gate passes untested."""
    if results.empty:
        raise ShotcallerError(
            "The baseline has no scored cell in common with the candidate, so nothing can be tested. "
            "Use the baseline's methods, protocol and support sets."
        )
    if (results["paired by"] == "none").any():
        raise ShotcallerError(
            "The baseline and the candidate score different classes, so a paired test is impossible. "
            "Use the baseline's source, seed and [classes]."
        )
    if results.high.isna().any():
        raise ShotcallerError(
            "A paired test needs at least 2 scored classes in each cell, or 2 episodes with the baseline's support "
            "draws. Raise classes.novel_test or evaluation.episodes."
        )


def _check_encoders_correspond(baseline: ScoreTable, candidate: ScoreTable) -> None:
    baseline_names, candidate_names = set(baseline.list_values("encoder")), set(candidate.list_values("encoder"))
    removed, added = baseline_names - candidate_names, candidate_names - baseline_names
    if removed and added:
        removed_text, added_text = (format_truncated_list(sorted(map(str, names))) for names in (removed, added))
        raise ShotcallerError(
            f"It is ambiguous which of the baseline's encoders ({removed_text}) correspond to {added_text}. "
            "List as many encoders as the baseline has, in its order."
        )


def find_regressions(results: pd.DataFrame, tolerance: float = DEFAULT_TOLERANCE) -> pd.DataFrame:
    """Return the rows of the comparison `results` whose whole interval is below -`tolerance`, largest drop first."""
    validate_tolerance(tolerance)
    return results[results.high < -tolerance].sort_values("change", kind="stable")


def describe_powerless_cells(results: pd.DataFrame, tolerance: float = DEFAULT_TOLERANCE) -> str | None:
    """Name the rows of the comparison `results` in which even a drop to 0 would pass. Return None if there is none.

    A row needs no power if its interval, or a score of A within `tolerance` of 0, already excludes a regression.
    """
    excludes_regression = (results.low >= -tolerance) | results.A.le(tolerance)
    detects_zero_score = results.high - results.change < results.A - tolerance
    powerless = results[~(excludes_regression | detects_zero_score | (results.high < -tolerance))]
    if powerless.empty:
        return None
    return (
        f"Inconclusive: {len(powerless)} of {len(results)} scores have an interval so wide that even a drop to 0 "
        f"would pass: {format_cells(powerless)}."
    )


def format_cells(results: pd.DataFrame) -> str:
    """Return the first lines of `describe_regressions` for the rows of `results`, joined into one line."""
    return format_truncated_list([f"[{description}]" for description in describe_regressions(results)], limit=3)


def validate_tolerance(tolerance: float) -> None:
    """Raise `ShotcallerError` unless `tolerance` is a difference of scores that a drop can exceed."""
    if math.isnan(tolerance) or not 0 <= tolerance < 1:
        raise ShotcallerError(f"tolerance must be from 0 to below 1, such as 0.01, not {tolerance}.")


def describe_regressions(regressions: pd.DataFrame) -> list[str]:
    """Return a line for each row of `regressions`, with its cell, both scores and the interval of the change."""
    key_columns = regressions.columns[: regressions.columns.get_loc("classes")]
    return [
        " ".join(row[key] if key in NAME_COLUMNS else f"{key}={row[key]}" for key in key_columns)
        + f", {row['classes']} classes: {row['A']:.3f} to {row['B']:.3f}"
        + f" (change {row['low']:+.3f} to {row['high']:+.3f})"
        for row in regressions.to_dict("records")
    ]
