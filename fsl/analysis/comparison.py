"""Paired tests between two runs or studies, or between two values of one key in a run or study."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import pandas as pd

from fsl.analysis.contrasts import Effect, classify_interval
from fsl.analysis.replicates import (
    CELL_COLUMNS,
    DIFFERENCE_BOUNDS,
    GRID_COLUMNS,
    Replicate,
    ScoreTable,
    average_replicates,
    estimate_change,
    match_replicates,
    read_score_tables,
)
from fsl.analysis.settings import compare_configs
from fsl.analysis.tagger_results import has_same_support
from fsl.config.study import format_swept_value
from fsl.config.tagger import TAGGER
from fsl.errors import ShotcallerError, format_suggestion
from fsl.evaluation.intervals import estimate_episode_mean
from fsl.runs import Run
from fsl.runs.study import Study
from fsl.store import schemas

__all__ = ["CHANCE_COLUMNS", "KEY_COLUMNS", "compare_between", "compare_configs", "compare_results", "compare_tables"]

KEY_COLUMNS = CELL_COLUMNS
CHANCE_COLUMNS = ("chance A", "chance B")
# A method of this kind is named after a file, so its name changes with the model.
EXTERNAL_METHOD_PREFIX = "predictions:"

# The arguments are A's score, the change over classes, the change over episodes, and the number of cells.
type EpisodeTestPredicate = Callable[[float, Effect, Effect, int], bool]


def compare_results(first: Run | Study, second: Run | Study, metric: str = "f_measure") -> pd.DataFrame:
    """Return `second` (B) minus `first` (A) in `metric`, for each cell and class set that both have.

    The columns are those of `compare_tables`. An encoder that only `first` has is compared with the one that replaces
    it in `second`, under the name `A / B`.
    """
    return compare_tables(*align_tables(*read_score_tables([first, second], metric)), metric)


def compare_between(source: Run | Study, key: str, values: Sequence[object], metric: str = "f_measure") -> pd.DataFrame:
    """Return B minus A in `metric`, for each cell that both tables of `select_compared_tables` have."""
    return compare_tables(*select_compared_tables(source, key, values, metric), metric)


def select_compared_tables(
    source: Run | Study, key: str, values: Sequence[object], metric: str
) -> tuple[ScoreTable, ScoreTable]:
    """Return the scores of `source` for each of two `values` of `key`, without that column.

    Args:
        source: A run or a study.
        key: `method`, `encoder`, `support`, `n_support`, `protocol`, or a key that the study swept.
        values: The values A and B of `key`.
        metric: One of `METRICS`.
    """
    if len(values) != 2 or values[0] == values[1]:
        raise ShotcallerError(f"--between takes two different values, as in {key}=A,B, not {list(values)}.")
    (table,) = read_score_tables([source], metric)
    column, columns = GRID_COLUMNS.get(key, key), [name for name in table.columns if name != "classes"]
    if column not in columns:
        raise ShotcallerError(f"{source.id} has no key '{key}' to compare. {format_suggestion(key, columns)}")
    stored_values = table.list_values(column)
    first, second = (table.select_value(column, _find_value(value, stored_values, column)) for value in values)
    return first, second


def _find_value(value: object, stored_values: Sequence[object], column: str) -> object:
    swept_value = format_swept_value(value)
    for stored_value in stored_values:
        if swept_value == stored_value or str(swept_value) == str(stored_value):
            return stored_value
    suggestion = format_suggestion(str(swept_value), map(str, stored_values))
    raise ShotcallerError(f"There are no results with {column}={swept_value}. {suggestion}")


def compare_tables(
    first: ScoreTable, second: ScoreTable, metric: str, prefers_episodes: EpisodeTestPredicate | None = None
) -> pd.DataFrame:
    """Return `second` (B) minus `first` (A), for each cell that both have. They must have the same columns.

    Each row has the cell's key, both scores, the pairing, the `change` with its Bonferroni interval, and a `verdict`.
    If `metric` is `f_measure`, it also has both chance levels. A cell with the same classes and draws on both sides is
    tested over episodes, with its classes fixed, if `prefers_episodes` returns true for it.
    """
    find_shared_draws = cache(_find_shared_draws)
    rows, keys = [], [key for key in first.cells if key in second.cells]
    for key in keys:
        row = dict(zip(first.columns, key, strict=True))
        sides = match_replicates(first.cells[key], second.cells[key])
        is_single_pair = len(sides[0]) == len(sides[1]) == 1
        has_same_draws = is_single_pair and _has_same_draws(
            row, sides[0][0].source.run, sides[1][0].source.run, find_shared_draws
        )
        row["paired by"], effect = estimate_change(*sides, has_same_draws=has_same_draws)
        for name, chance_name, side in zip("AB", CHANCE_COLUMNS, sides, strict=True):
            row[name] = average_replicates([replicate.scores for replicate in side])
            row[chance_name] = average_replicates([replicate.chance_levels for replicate in side])
        if row["paired by"] == "draws":
            if row.get("encoder") == TAGGER and len(sides[0][0].labels) == 1:
                # One class has no variance over classes.
                row["paired by"], effect = "episodes", _estimate_change_by_episode(sides[0][0], sides[1][0])
            elif prefers_episodes:
                episode_effect = _estimate_change_by_episode(sides[0][0], sides[1][0])
                if prefers_episodes(average_replicates([sides[0][0].scores]), effect, episode_effect, len(keys)):
                    row["paired by"], effect = "episodes", episode_effect
        low, high = effect.compute_interval(len(keys))
        is_identical = effect.mean == effect.standard_error == 0
        verdict = "same" if is_identical else classify_interval(low, high, above="B higher", below="A higher")
        rows.append(row | {"change": effect.mean, "low": low, "high": high, "verdict": verdict})
    score_columns = ["A", "B", *(CHANCE_COLUMNS if metric in ("f_measure", "file_f_measure") else ())]
    return pd.DataFrame(rows, columns=[*first.columns, *score_columns, "paired by", "change", "low", "high", "verdict"])


def _estimate_change_by_episode(first: Replicate, second: Replicate) -> Effect:
    """Estimate `second` minus `first` over their shared episodes. They must have the same classes and draws."""
    differences = (second.scores - first.scores).to_numpy()
    return Effect((estimate_episode_mean(differences, DIFFERENCE_BOUNDS),))


def align_tables(first: ScoreTable, second: ScoreTable) -> tuple[ScoreTable, ScoreTable]:
    """Return both tables with a joint name, `A / B`, for each encoder or predictions file that the other replaces."""
    if set(first.columns) != set(second.columns):
        swept_keys = ", ".join(sorted(set(first.columns) ^ set(second.columns)))
        raise ShotcallerError(f"Only one of A and B sweeps {swept_keys}. Compare within it, with --between.")
    order = [second.columns.index(column) for column in first.columns]
    second = ScoreTable(first.columns, {tuple(key[i] for i in order): cell for key, cell in second.cells.items()})
    for column, prefix in (("encoder", ""), ("method", EXTERNAL_METHOD_PREFIX)):
        first_names, second_names = (
            [str(name) for name in table.list_values(column) if str(name).startswith(prefix)]
            for table in (first, second)
        )
        pairs = _pair_replaced_names(first_names, second_names)
        first = first.rename_values(column, {old: f"{old} / {new}" for old, new in pairs})
        second = second.rename_values(column, {new: f"{old} / {new}" for old, new in pairs})
    return first, second


def _pair_replaced_names(first_names: Sequence[str], second_names: Sequence[str]) -> list[tuple[str, str]]:
    """Pair the names that only one side has, in order: within each kind, such as `hf:`, and then across kinds.

    A group that has a different number of names on each side is ambiguous, and stays unpaired.
    """
    removed = [name for name in first_names if name not in second_names]
    added = [name for name in second_names if name not in first_names]
    pairs: list[tuple[str, str]] = []
    for prefix in [*dict.fromkeys(name.partition(":")[0] + ":" for name in removed), ""]:
        paired_names = {name for pair in pairs for name in pair}
        old, new = (
            [name for name in names if name.startswith(prefix) and name not in paired_names]
            for names in (removed, added)
        )
        if len(old) == len(new):
            pairs += zip(old, new, strict=True)
    return pairs


def _has_same_draws(
    key: Mapping[str, object], first: Run, second: Run, find_shared_draws: Callable[[Run, Run], set[tuple[str, str]]]
) -> bool:
    if key.get("encoder") == TAGGER:
        return has_same_support(first, second, key)
    return first == second or (key.get("protocol"), key.get("support")) in find_shared_draws(first, second)


def _find_shared_draws(first: Run, second: Run) -> set[tuple[str, str]]:
    """Return each (protocol, condition) for which the episodes that both runs have use the same support clips."""
    test_splits: schemas.Filters = [("split", "in", ["base-test", "novel-test"])]
    if not first.read_table(schemas.CLIPS, filters=test_splits).equals(
        second.read_table(schemas.CLIPS, filters=test_splits)
    ):
        return set()
    first_support, second_support = first.support, second.support
    if first_support.equals(second_support):
        return set(first_support[["protocol", "support"]].drop_duplicates().itertuples(index=False, name=None))
    pairs = first_support.merge(second_support, on=["protocol", "support", "episode", "label", "rank"])
    is_same_clip = (pairs.clip_id_x == pairs.clip_id_y) & (pairs.recording_x == pairs.recording_y)
    is_shared = is_same_clip.groupby([pairs.protocol, pairs.support]).all()
    return set(is_shared.index[is_shared])
