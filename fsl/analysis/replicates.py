"""The overall scores of a run or a study, by cell. A study has a replicate of each cell for each seed and fold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fsl.analysis.contrasts import Effect, ScoreIndex, estimate_contrast
from fsl.analysis.pooling import StudyDesign, estimate_pooled_mean
from fsl.analysis.tagger_results import list_tagger_scores
from fsl.config.tagger import TAGGER, TAGGER_METRICS
from fsl.errors import ShotcallerError
from fsl.evaluation.intervals import SCORE_BOUNDS, Bounds, MeanEstimate, estimate_class_mean
from fsl.runs import Run
from fsl.runs.study import Study, SweptValue
from fsl.store import schemas

CELL_COLUMNS = [*schemas.CELL, "classes"]
# The settings that select cells of the grid, and the cell column that already has their values.
GRID_COLUMNS = {
    "encoders": "encoder",
    "methods": "method",
    "evaluation.protocols": "protocol",
    "support.sizes": "n_support",
    "support.conditions": "support",
}
DIFFERENCE_BOUNDS: Bounds = (-1.0, 1.0)


@dataclass(frozen=True)
class PooledRun:
    """A run, with its position in a study: the `values` of the swept keys, its `seed` and its `fold`."""

    run: Run
    values: Mapping[str, SweptValue] = field(default_factory=dict)
    seed: int = 0
    fold: int = 1


def list_pooled_runs(source: Run | Study) -> list[PooledRun]:
    """Return the finished runs of a study, or a run alone."""
    if isinstance(source, Run):
        return [PooledRun(source, seed=source.experiment.seed, fold=source.experiment.classes.fold)]
    return [
        PooledRun(source.get_run(member["run"]), member["values"], member["seed"], member["fold"])
        for member in source.record["members"]
        if member["run"]
    ]


@dataclass(frozen=True)
class Replicate:
    """One run's scores in one cell.

    Attributes:
        source: The run.
        test_classes: The run's novel test classes.
        scores: A row for each episode, and a column for each class.
        chance_levels: In the same layout, or None unless the metric is `f_measure`.
    """

    source: PooledRun
    test_classes: frozenset[str]
    scores: pd.DataFrame
    chance_levels: pd.DataFrame | None = None

    @property
    def position(self) -> tuple[int, int]:
        """The seed and the fold."""
        return self.source.seed, self.source.fold

    @property
    def labels(self) -> tuple[str, ...]:
        """The scored classes, sorted."""
        return tuple(self.scores.columns)


@dataclass(frozen=True)
class ScoreTable:
    """The replicates of each cell. A cell's key has a value for each of `columns`: swept keys, then `CELL_COLUMNS`."""

    columns: list[str]
    cells: dict[tuple[object, ...], list[Replicate]]

    @classmethod
    def from_runs(cls, pooled_runs: Sequence[PooledRun], metric: str = "f_measure") -> Self:
        """Read `metric`, in the stratum `all`, from the counts of `pooled_runs`."""
        swept_keys = [key for key in pooled_runs[0].values if key not in GRID_COLUMNS]
        cells: dict[tuple[object, ...], dict[tuple[int, int], Replicate]] = {}
        for pooled_run in pooled_runs:
            for cell, replicate in _read_replicates(pooled_run, metric):
                key = (*(pooled_run.values[name] for name in swept_keys), *(cell[name] for name in CELL_COLUMNS))
                # Two swept lists of methods, for example, may both have this cell. Its scores are then the same.
                cells.setdefault(key, {}).setdefault(replicate.position, replicate)
        return cls([*swept_keys, *CELL_COLUMNS], {key: list(cell.values()) for key, cell in cells.items()})

    def list_values(self, column: str) -> list[object]:
        """Return the distinct values of `column`, in their order of appearance. `tagger` is not an encoder."""
        index = self.columns.index(column)
        return list(dict.fromkeys(key[index] for key in self.cells if (column, key[index]) != ("encoder", TAGGER)))

    def select_value(self, column: str, value: object) -> ScoreTable:
        """Return the cells in which `column` equals `value`, without that column."""
        index = self.columns.index(column)
        cells = {key[:index] + key[index + 1 :]: cell for key, cell in self.cells.items() if key[index] == value}
        return ScoreTable([name for name in self.columns if name != column], cells)

    def rename_values(self, column: str, names: Mapping[object, object]) -> ScoreTable:
        """Return this table with each value of `column` replaced by its entry in `names`, if it has one."""
        index = self.columns.index(column)
        cells = {
            (*key[:index], names.get(key[index], key[index]), *key[index + 1 :]): cell
            for key, cell in self.cells.items()
        }
        return ScoreTable(self.columns, cells)


def _read_replicates(pooled_run: PooledRun, metric: str) -> Iterator[tuple[Mapping[str, object], Replicate]]:
    """Yield the values of `CELL_COLUMNS` and the replicate, for each cell that has `metric`."""
    if metric not in TAGGER_METRICS:
        counts = _read_overall_counts(pooled_run.run)
        index, test_classes = ScoreIndex(counts), frozenset(counts.label[counts.classes == "novel"].unique())
        for cell in counts[CELL_COLUMNS].drop_duplicates().to_dict("records"):
            if (scores := index.get_scores(cell, metric)) is not None:
                chance_levels = index.get_scores(cell, "chance_level") if metric == "f_measure" else None
                yield cell, Replicate(pooled_run, test_classes, scores, chance_levels)
    for cell, scores, chance_levels in list_tagger_scores(pooled_run.run, metric):
        yield cell, Replicate(pooled_run, frozenset(scores.columns), scores, chance_levels)


def _read_overall_counts(run: Run) -> pd.DataFrame:
    """Return the counts of the stratum `all`. Reading the text columns as categories takes half the time."""
    columns = [*schemas.CELL, *schemas.COUNTS.columns]
    try:
        counts = pq.read_table(
            schemas.COUNTS.get_path(run.path),
            filters=schemas.build_filters(stratum="all"),
            read_dictionary=["encoder", "method", "protocol", "support", "classes", "stratum", "label"],
            partitioning=None,
        ).to_pandas()
    except OSError, pa.ArrowException:
        raise ShotcallerError(f"The run {run.id} has a missing or damaged counts.parquet.") from None
    return counts.reindex(columns=columns).astype({"label": "str"})


def read_score_tables(sources: Sequence[Run | Study], metric: str = "f_measure") -> list[ScoreTable]:
    """Return the scores of each of `sources`, which are read concurrently."""
    with ThreadPoolExecutor() as executor:
        return list(executor.map(lambda source: ScoreTable.from_runs(list_pooled_runs(source), metric), sources))


def stack_class_means(tables: Sequence[pd.DataFrame]) -> NDArray[np.float64]:
    """Return each class's mean in each of `tables` (episodes, classes), shape (tables, classes). NaN if absent."""
    labels = sorted({label for table in tables for label in table.columns})
    indices = {label: index for index, label in enumerate(labels)}
    means = np.full((len(tables), len(labels)), np.nan)
    for row, table in zip(means, tables, strict=True):
        row[[indices[label] for label in table.columns]] = np.nanmean(table.to_numpy(), axis=0)
    return means


def average_replicates(tables: Sequence[pd.DataFrame | None]) -> float:
    """Return the mean of `tables` over episodes, then over runs, then over classes. NaN if all are None."""
    present_tables = [table for table in tables if table is not None]
    return float(np.nanmean(stack_class_means(present_tables), axis=0).mean()) if present_tables else math.nan


def match_replicates(first: list[Replicate], second: list[Replicate]) -> tuple[list[Replicate], list[Replicate]]:
    """Return the replicates that have a counterpart with the same seed, fold and classes, in corresponding order.

    If there is none, all are returned.
    """
    counterparts = {(replicate.position, replicate.labels): replicate for replicate in second}
    matched = [replicate for replicate in first if (replicate.position, replicate.labels) in counterparts]
    if not matched:
        return first, second
    return matched, [counterparts[replicate.position, replicate.labels] for replicate in matched]


def estimate_change(
    first: Sequence[Replicate], second: Sequence[Replicate], *, has_same_draws: bool = False
) -> tuple[str, Effect]:
    """Return the pairing (`draws`, `runs`, `classes` or `none`), and the mean of `second` minus that of `first`.

    Args:
        first: The replicates of one cell.
        second: Those of another cell, or of the same cell in another run or study.
        has_same_draws: Whether the episodes of two single runs correspond.
    """
    first_keys, second_keys = ([(item.position, item.labels) for item in side] for side in (first, second))
    if len(first) > 1 and first_keys == second_keys:
        differences = _stack_replicates(second) - _stack_replicates(first)
        return "runs", Effect((estimate_pooled_mean(differences, _make_design(first), DIFFERENCE_BOUNDS),))
    if len({labels for _, labels in (*first_keys, *second_keys)}) > 1:
        return "none", Effect((_estimate_signed_mean(second, 1), _estimate_signed_mean(first, -1)))
    if has_same_draws and len(first) == len(second) == 1:
        return "draws", estimate_contrast([(1, second[0].scores), (-1, first[0].scores)])
    return "classes", _estimate_change_by_class(_stack_replicates(first), _stack_replicates(second))


def _estimate_change_by_class(first: NDArray[np.float64], second: NDArray[np.float64]) -> Effect:
    """Estimate `second` minus `first`, which are independent runs on the same classes, each (runs, classes)."""
    by_class = estimate_class_mean((second.mean(axis=0) - first.mean(axis=0))[None], DIFFERENCE_BOUNDS)
    degrees_of_freedom = len(first) + len(second) - 2
    if not degrees_of_freedom:
        return Effect((by_class,))
    # A run's own error moves all of its classes, so only the spread between the runs of a side reveals it.
    variance = sum(len(side) * side.mean(axis=1).var() for side in (first, second)) / degrees_of_freedom
    standard_error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return Effect((by_class, MeanEstimate(0.0, standard_error, 0.0, degrees_of_freedom + 1, DIFFERENCE_BOUNDS)))


def _estimate_signed_mean(replicates: Sequence[Replicate], sign: int) -> MeanEstimate:
    bounds = SCORE_BOUNDS if sign > 0 else (-1.0, 0.0)
    if len(replicates) == 1:
        return estimate_class_mean(sign * replicates[0].scores.to_numpy(), bounds)
    return estimate_pooled_mean(sign * _stack_replicates(replicates), _make_design(replicates), bounds)


def _stack_replicates(replicates: Sequence[Replicate]) -> NDArray[np.float64]:
    return stack_class_means([replicate.scores for replicate in replicates])


def _make_design(replicates: Sequence[Replicate]) -> StudyDesign:
    return StudyDesign.from_factors(
        [replicate.source.seed for replicate in replicates], [replicate.test_classes for replicate in replicates]
    )
