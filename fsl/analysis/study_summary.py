"""A study's summary: the runs' summaries, pooled over seeds and folds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.analysis.pooling import StudyDesign, compute_run_weights, estimate_pooled_mean
from fsl.analysis.replicates import PooledRun
from fsl.config.tagger import TAGGER, TAGGER_METRICS
from fsl.evaluation.intervals import estimate_mean
from fsl.evaluation.metrics import METRICS, add_metrics
from fsl.evaluation.tagger_episodes import get_metric_bounds
from fsl.runs import Run
from fsl.store import schemas

GROUP_COLUMNS = [*schemas.CELL, "classes", "stratum", "level"]
ROW_COLUMNS = [*GROUP_COLUMNS, "metric"]
CLASS_METRICS = (*METRICS, *TAGGER_METRICS)
# Replaces the null level of the stratum `all` in keys, since NaN equals nothing.
NO_LEVEL = np.iinfo(np.int32).min


def summarize_study(pooled_runs: Sequence[PooledRun]) -> pd.DataFrame:
    """Return a run's summary columns, one for each swept key, and `run_count`, pooled over seeds and folds.

    `mean` is over episodes, then over the runs that score a class, then over classes. `n_classes` counts distinct
    classes, and `n_positives` is the sum over the runs.
    """
    runs_by_values: dict[tuple[object, ...], list[PooledRun]] = {}
    for pooled_run in pooled_runs:
        runs_by_values.setdefault(tuple(pooled_run.values.items()), []).append(pooled_run)
    summaries = []
    for runs in runs_by_values.values():
        summary = runs[0].run.summary.assign(run_count=1)
        if len(runs) > 1 and not summary.empty:
            summary = _pool_runs(runs).reindex(columns=summary.columns)
        summaries.append(pd.concat([pd.DataFrame(dict(runs[0].values), summary.index), summary], axis="columns"))
    return pd.concat(summaries, ignore_index=True)


def _pool_runs(pooled_runs: Sequence[PooledRun]) -> pd.DataFrame:
    runs = [pooled_run.run for pooled_run in pooled_runs]
    design = StudyDesign.from_factors(
        [pooled_run.seed for pooled_run in pooled_runs], [tuple(run.record["classes"]["novel-test"]) for run in runs]
    )
    summaries = _stack_tables([run.summary for run in runs])
    class_means = _stack_tables([_average_episodes(run) for run in runs])
    rows_by_group = class_means.groupby(GROUP_COLUMNS, sort=False).indices
    class_codes, labels = pd.factorize(class_means.label)
    class_values = {name: class_means[name].to_numpy() for name in ("run_index", *CLASS_METRICS, "chance_level")}

    def collect_scores(rows: NDArray[np.intp], metric: str) -> NDArray[np.float64]:
        scores = np.full((len(runs), len(labels)), np.nan)
        scores[class_values["run_index"][rows], class_codes[rows]] = class_values[metric][rows]
        return scores

    groups = summaries.groupby(ROW_COLUMNS, sort=False)
    pooled = groups.agg(
        n_classes=("n_classes", "max"),
        n_positives=("n_positives", "sum"),
        support_recordings=("support_recordings", "mean"),
        max_support_recordings=("max_support_recordings", "max"),
        chance_level=("chance_level", "mean"),
        run_count=("run_index", "size"),
    ).reset_index()
    run_indices, run_means = summaries.run_index.to_numpy(), summaries["mean"].to_numpy()
    episode_distances = summaries[["episode_ci_low", "episode_ci_high"]].to_numpy() - run_means[:, None]
    records = pooled.to_dict("records")
    for record in records:
        key = tuple(record[column] for column in ROW_COLUMNS)
        rows, class_rows = groups.indices[key], rows_by_group.get(key[:-1])
        bounds = get_metric_bounds(record["metric"])
        if class_rows is not None and record["metric"] in CLASS_METRICS:
            scores = collect_scores(class_rows, record["metric"])
            estimate, weights = estimate_pooled_mean(scores, design, bounds), compute_run_weights(scores)
            run_weights = weights.sum(axis=1)[run_indices[rows]]
            record["n_classes"] = int(weights.any(axis=0).sum())
            if record["metric"] in ("f_measure", "file_f_measure"):
                record["chance_level"] = np.nansum(weights * collect_scores(class_rows, "chance_level"))
        else:
            # The counts don't give this metric by class, so each run is one sample.
            estimate, run_weights = estimate_mean(run_means[rows]), np.full(len(rows), 1 / len(rows))
        # Each run draws its own episodes, so their errors add in quadrature.
        lower_distance, upper_distance = np.linalg.norm(run_weights[:, None] * episode_distances[rows], axis=0)
        record["mean"] = estimate.mean
        record["ci_low"], record["ci_high"] = estimate.compute_interval()
        record["episode_ci_low"] = max(estimate.mean - lower_distance, 0)
        record["episode_ci_high"] = min(estimate.mean + upper_distance, bounds[1])
        if record["metric"] == "false_alarms_per_hour" and not estimate.mean:
            # The runs score the same audio, so each one's Poisson limit applies to the study.
            record["ci_low"], record["ci_high"] = 0.0, summaries.ci_high.iloc[rows].mean()
            record["episode_ci_high"] = record["ci_high"]
    pooled = pd.DataFrame(records)
    return pooled.assign(level=pooled.level.mask(pooled.level == NO_LEVEL))


def _stack_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate one table of each run, with the columns `run_index` and a `level` that is never null."""
    stacked = pd.concat([table.assign(run_index=index) for index, table in enumerate(tables)], ignore_index=True)
    return stacked.assign(level=stacked.level.fillna(NO_LEVEL).astype("int64"))


def _average_episodes(run: Run) -> pd.DataFrame:
    """Return each class's `METRICS` and chance level by cell and stratum. The full counts can exceed the memory."""
    chunks = run.read_table(schemas.SUMMARY, columns=["encoder", "method", "protocol"]).drop_duplicates()

    def read_scores(chunk: dict[str, object]) -> pd.DataFrame:
        if chunk["method"] == TAGGER:
            return run.tagger_counts.assign(classes="novel", stratum="all", level=np.nan)
        return add_metrics(run.read_table(schemas.COUNTS, filters=schemas.build_filters(**chunk)))

    return pd.concat(
        read_scores(chunk)
        .reindex(columns=[*GROUP_COLUMNS, "label", *CLASS_METRICS, "chance_level"])
        .groupby([*GROUP_COLUMNS, "label"], dropna=False, sort=False)
        .mean()
        .reset_index()
        for chunk in chunks.to_dict("records")
    )
