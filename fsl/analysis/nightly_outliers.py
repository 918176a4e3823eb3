"""Outlier detection for nightly runs, which repeat one experiment with new mixtures on each date."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import ValidationError
from scipy import special

from fsl.analysis.comparison import compare_tables
from fsl.analysis.regression import DEFAULT_TOLERANCE, describe_powerless_cells, find_regressions, format_cells
from fsl.analysis.replicates import PooledRun, Replicate, ScoreTable
from fsl.config.schema import Experiment
from fsl.errors import ShotcallerError
from fsl.runs import Run, list_runs
from fsl.runs.record import NightRecord
from fsl.runs.series import compute_series_id, get_run_series, select_monitored_conditions

MIN_HISTORY_LENGTH = 7
MAX_HISTORY_LENGTH = 30
# Each night has new mixtures, so the gate needs several nights to estimate the variance between them.
MIN_BASELINE_LENGTH = 2
# The family-wise false positive rate of one run's scores. Excluding flagged runs from the history narrows the
# prediction interval, so this is below the documented 5%.
FALSE_FLAG_RATE = 0.03
# In F-measure. It prevents flags for negligible changes when the history has a very low variance.
MIN_HALF_WIDTH = 0.01


def get_nightly_seed(run_date: date) -> int:
    """Return the `mix.seed` for `run_date`: the integer YYYYMMDD."""
    return int(f"{run_date:%Y%m%d}")


def compute_monitored_scores(summary: pd.DataFrame, column: str = "mean") -> dict[str, float]:
    """Return overall F-measures by name, averaged over the grid: novel for each method, and base for each encoder.

    Args:
        summary: A run's summary.
        column: The column to average: `mean`, or `chance_level` for the scores' chance levels.
    """
    overall = summary[(summary.stratum == "all") & (summary.metric == "f_measure")]
    overall = overall[overall.support.isin(select_monitored_conditions(overall.support))]
    novel_names = overall.encoder + " " + overall.method + " novel F"
    names = novel_names.mask(overall.classes == "base", overall.encoder + " base F")
    return {str(name): float(mean) for name, mean in overall[column].groupby(names).mean().items()}


@dataclass(frozen=True)
class NightlyResult:
    """A nightly run's monitored scores, and whether any was an outlier."""

    scores: Mapping[str, float]
    is_flagged: bool


def describe_outliers(scores: Mapping[str, float], history: Sequence[NightlyResult]) -> list[str]:
    """Describe each of `scores` that is outside the prediction interval of `history`, which is ordered oldest first.

    Flagged results are excluded while `MIN_HISTORY_LENGTH` others remain, so that one outlier does not mask the next.
    """
    recent = history[-MAX_HISTORY_LENGTH:]
    unflagged = [result for result in recent if not result.is_flagged]
    baseline = unflagged if len(unflagged) >= MIN_HISTORY_LENGTH else recent
    descriptions = []
    for name, score in scores.items():
        samples = np.array([result.scores[name] for result in baseline if name in result.scores])
        if len(samples) < MIN_HISTORY_LENGTH:
            continue
        quantile = special.stdtrit(len(samples) - 1, 1 - FALSE_FLAG_RATE / (2 * len(scores)))
        half_width = max(quantile * samples.std(ddof=1) * np.sqrt(1 + 1 / len(samples)), MIN_HALF_WIDTH)
        if abs(score - samples.mean()) > half_width:
            descriptions.append(
                f"{name} is {score:.3f}; {len(samples)} earlier nights predict {samples.mean():.3f} ± {half_width:.3f}"
            )
    return descriptions


def _read_nightly_result(run: Run, encoders: Sequence[str]) -> NightlyResult:
    """Return the scores of `run` under the names of `encoders`, since a local checkpoint's name contains its path."""
    night = run.record["night"]
    current_names = dict(zip(run.experiment.encoders, encoders, strict=True))
    scores = {}
    for name, score in night["scores"].items():
        encoder = name.removesuffix(" F").removesuffix(" novel").rpartition(" ")[0]
        scores[current_names[encoder] + name.removeprefix(encoder)] = score
    return NightlyResult(scores, bool(night["flags"]))


def compare_with_history(results: Run, history: Sequence[Run]) -> pd.DataFrame:
    """Return the rows of `compare_tables` for `results`, with the runs of `history` as the baseline's replicates.

    A cell is omitted unless `MIN_BASELINE_LENGTH` readable runs of `history` have it.
    """
    candidate = ScoreTable.from_runs([PooledRun(results, seed=-1)])
    baseline_cells: dict[tuple[object, ...], list[Replicate]] = {}
    for index, run in enumerate(history):
        with contextlib.suppress(ShotcallerError):
            table = ScoreTable.from_runs([PooledRun(run, seed=index)])
            # The encoders of a series correspond by position, although a checkpoint's name may change.
            names = dict(zip(table.list_values("encoder"), candidate.list_values("encoder"), strict=False))
            for key, replicates in table.rename_values("encoder", names).cells.items():
                baseline_cells.setdefault(key, []).extend(replicates)
    baseline_cells = {key: cell for key, cell in baseline_cells.items() if len(cell) >= MIN_BASELINE_LENGTH}
    return compare_tables(ScoreTable(candidate.columns, baseline_cells), candidate, "f_measure")


def describe_regression(comparison: pd.DataFrame, tolerance: float = DEFAULT_TOLERANCE) -> list[str]:
    """Return one description of the cells of `comparison` that regressed, or none."""
    regressions = find_regressions(comparison, tolerance)
    if regressions.empty:
        return []
    return [
        f"{len(regressions)} of {len(comparison)} scores fell by more than {tolerance:g}: {format_cells(regressions)}"
    ]


def describe_untested_cells(comparison: pd.DataFrame, tolerance: float = DEFAULT_TOLERANCE) -> str | None:
    """Return why the gate could not have failed some cells of the nightly `comparison`, or None if it could."""
    if comparison.empty:
        return f"Inconclusive: the regression gate needs {MIN_BASELINE_LENGTH} earlier unflagged nights."
    return describe_powerless_cells(comparison, tolerance)


def describe_night(
    home: Path,
    experiment: Experiment,
    run_date: date,
    summary: pd.DataFrame,
    results_directory: Path | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> NightRecord:
    """Return the `night` entry of a run's record.

    Args:
        home: The home whose runs of the same series, dated before `run_date`, are the history.
        experiment: The run's config.
        run_date: The run's date.
        summary: The run's summary.
        results_directory: The directory of the run's tables. Without it, the regression gate is not applied.
        tolerance: The largest drop in a cell's F-measure that the gate passes.
    """
    series = compute_series_id(experiment)
    results_by_date: dict[str, tuple[Run, NightlyResult]] = {}
    for run in list_runs(home):
        # A damaged record is omitted from the history.
        with contextlib.suppress(ShotcallerError, ValidationError, LookupError, TypeError):
            if get_run_series(run) == series and run.record["night"]["date"] < run_date.isoformat():
                # Only the newest run of a date counts.
                result = _read_nightly_result(run, experiment.encoders)
                results_by_date.setdefault(run.record["night"]["date"], (run, result))
    scores = compute_monitored_scores(summary)
    history = [results_by_date[iso_date] for iso_date in sorted(results_by_date)]
    flags = describe_outliers(scores, [result for _, result in history])
    night: NightRecord = {
        "series": series,
        "date": run_date.isoformat(),
        "scores": scores,
        "earlier_nights": len(history),
        "flags": flags,
    }
    if results_directory:
        baseline = [run for run, result in history[-MAX_HISTORY_LENGTH:] if not result.is_flagged]
        comparison = compare_with_history(Run(results_directory, home), baseline)
        night["flags"] += describe_regression(comparison, tolerance)
        # It is not a flag, since a flagged night is excluded from the baseline that gives the gate its power.
        if gate_warning := describe_untested_cells(comparison, tolerance):
            night["gate_warning"] = gate_warning
    return night
