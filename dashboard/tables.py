"""Tables derived from a run, shared by the pages and the report."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from dashboard.labels import ALL_METRIC_NAMES, METRICS_WITH_CHANCE_LEVEL, SUPPORT_DESCRIPTIONS, SUPPORT_NAMES
from fsl.analysis.hypothesis_tests import measure_forgetting
from fsl.analysis.recommendation import recommend_configuration
from fsl.config.method_registry import get_method_info
from fsl.config.schema import Experiment
from fsl.config.tagger import TAGGER
from fsl.evaluation.count_kernels import POLYPHONY_LEVELS
from fsl.evaluation.intervals import estimate_mean
from fsl.evaluation.tagger_episodes import describe_excluded_classes
from fsl.mixing.plan import Plan, build_split_filters
from fsl.runs import Run
from fsl.store import schemas
from fsl.store.evaluation_schemas import SESSIONS


@dataclass(frozen=True)
class Advice:
    """A row per recommended cell, which is empty if none exceeds the chance level, and sentences that explain it."""

    table: pd.DataFrame
    sentences: list[str]


@dataclass(frozen=True)
class CachedRun(Run):
    """A run whose summary is read once. For a run of 0.2.0, each read derives the chance levels from all its counts."""

    @property
    def summary(self) -> pd.DataFrame:
        """A copy of the cached summary."""
        return self._cached_summary.copy()

    @cached_property
    def _cached_summary(self) -> pd.DataFrame:
        return super().summary


@dataclass(frozen=True)
class RunSubset(Run):
    """A view of a run's grid at one protocol and support size, for analyses that would otherwise choose their own."""

    source: Run = field(kw_only=True)
    protocol: str = field(kw_only=True)
    support_size: int = field(kw_only=True)
    conditions: tuple[str, ...] = field(kw_only=True)

    @cached_property
    def experiment(self) -> Experiment:
        """The run's config, with its grid restricted to this subset."""
        experiment = self.source.experiment
        support = experiment.support.model_copy(update={"sizes": (self.support_size,), "conditions": self.conditions})
        evaluation = experiment.evaluation.model_copy(update={"protocols": (self.protocol,)})
        return experiment.model_copy(update={"support": support, "evaluation": evaluation})

    @property
    def summary(self) -> pd.DataFrame:
        """The rows of the source's summary that are in this subset."""
        rows = select_rows(self.source.summary, protocol=self.protocol, n_support=self.support_size)
        return rows[rows.support.isin(self.conditions)]

    def read_table(
        self, table: schemas.Table, *, columns: list[str] | None = None, filters: schemas.Filters | None = None
    ) -> pd.DataFrame:
        """Read `table` as `Run.read_table` does, without the rows of other cells."""
        if table.by_cell:
            cell_filters = schemas.build_filters(protocol=self.protocol, n_support=self.support_size)
            filters = [*(filters or []), *cell_filters, ("support", "in", self.conditions)]
        return super().read_table(table, columns=columns, filters=filters)


def select_rows(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """Return the rows of `table` in which each named column equals its value."""
    for column, value in values.items():
        table = table[table[column] == value]
    return table


def list_recommendable_methods(methods: Iterable[str]) -> list[str]:
    """Return the distinct `methods` that use the full base classifier. The others are controls."""
    return [method for method in dict.fromkeys(methods) if get_method_info(method).is_recommendable]


def build_advice(run: Run, protocol: str, support_size: int) -> Advice:
    """Recommend an encoder, method and support condition among the cells at `protocol` and `support_size`."""
    run = run if isinstance(run, CachedRun) else CachedRun(run.path, run.home)
    conditions = tuple(run.experiment.support.conditions)
    subset = RunSubset(
        run.path, run.home, source=run, protocol=protocol, support_size=support_size, conditions=conditions
    )
    scores = select_rows(subset.summary, classes="novel", stratum="all", metric="f_measure")
    budget = int(scores.max_support_recordings.max())
    recommendation = recommend_configuration(subset, budget, support_descriptions=SUPPORT_DESCRIPTIONS)
    rows = []
    for criterion, choice in (("Best overall", recommendation.best), ("Safest", recommendation.safest)):
        if choice is not None:
            cell = select_rows(scores, **choice).iloc[0]
            rows.append(
                {
                    "Choice": criterion,
                    "Encoder": cell.encoder,
                    "Method": cell.method,
                    "Support set": SUPPORT_NAMES[cell.support],
                    "Clips": support_size,
                    "F-measure": cell["mean"],
                    "Chance level": cell.chance_level,
                }
            )
    return Advice(pd.DataFrame(rows), recommendation.sentences)


def measure_cell_forgetting(run: Run, protocol: str, support_size: int, condition: str) -> pd.DataFrame:
    """Return the table of `measure_forgetting` at `protocol`, `support_size` and the support `condition`."""
    subset = RunSubset(
        run.path, run.home, source=run, protocol=protocol, support_size=support_size, conditions=(condition,)
    )
    return measure_forgetting(subset)


def count_positive_clips(run: Run) -> pd.DataFrame:
    """Return `positive_clips` by `stratum` and `level`: the number of query clips with at least one novel label.

    The summary's `n_positives` is larger, because it counts a clip once for each of its labels.
    """
    split_filters = build_split_filters("clip_id", "novel-test")
    # Real recordings and field mixtures have other classes in this split too.
    # The classes come from a table, so that the charts don't depend on the record.
    test_classes = run.read_table(schemas.SUPPORT, columns=["label"]).label.unique()
    label_filters: schemas.Filters = [("labelled", "==", True), ("label", "in", list(test_classes))]
    clips = run.read_table(
        schemas.CLIPS, columns=["clip_id", "polyphony"], filters=[*split_filters, ("use", "!=", "support")]
    )
    labels = run.read_table(schemas.CONTENTS, columns=["clip_id", "snr"], filters=[*split_filters, *label_filters])
    labels = labels.merge(clips)
    levels = {"polyphony": labels.polyphony.clip(upper=POLYPHONY_LEVELS), "snr": labels.snr.round()}
    rows = [
        (stratum, int(level), clip_ids.nunique())
        for stratum, values in levels.items()
        for level, clip_ids in labels.clip_id.groupby(values)
    ]
    return pd.DataFrame(rows, columns=["stratum", "level", "positive_clips"])


def select_distinct_errors(errors: pd.DataFrame, clips: pd.DataFrame) -> pd.DataFrame:
    """Return the first row of `errors` for each error type and soundscape, whose clips overlap in time.

    `clips` maps each `clip_id` to its `soundscape_id`.
    """
    soundscape_ids = clips.loc[clips.clip_id.isin(errors.clip_id), ["clip_id", "soundscape_id"]]
    return errors.merge(soundscape_ids, on="clip_id").drop_duplicates(["error", "soundscape_id"])


def estimate_class_scores(episodes: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return each class's mean of `metric` with its interval, from one cell's rows for each episode and class."""
    rows = []
    for (class_set, label), scores in episodes.dropna(subset=metric).groupby(["classes", "label"]):
        estimate = estimate_mean(scores[metric].to_numpy())
        chance_level = scores.chance_level.mean() if metric in METRICS_WITH_CHANCE_LEVEL else math.nan
        positive_count = round(scores.positives.mean())
        rows.append((class_set, label, estimate.mean, *estimate.compute_interval(), chance_level, positive_count))
    return pd.DataFrame(rows, columns=["classes", "label", "mean", "low", "high", "chance_level", "positives"])


def list_tagger_exclusions(run: Run) -> list[str]:
    """Return messages that name the classes which the method `tagger` did not score at some support size."""
    experiment, classes = run.experiment, run.record["classes"]["novel-test"]
    protocol = experiment.evaluation.protocols[0]
    return describe_excluded_classes(run.tagger_counts, classes, experiment.support.sizes, protocol)


def read_overall_sessions(run: Run) -> pd.DataFrame:
    """Return the rows of `run.sessions` in the stratum `all`."""
    return run.read_table(SESSIONS, filters=schemas.build_filters(stratum="all"))


def describe_sessions(run: Run) -> str:
    """State the size of the label space in each session."""
    added_counts = run.session_classes.groupby("session").size().drop(0, errors="ignore")
    base_count = len(run.record["classes"]["base"])
    sizes = ", ".join(map(str, [base_count, *(base_count + added_counts.cumsum())]))
    return f"The sessions have {sizes} classes. Session 0 has the base classes alone."


def build_session_table(statistics: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each method and metric in `statistics`, whose rows differ in no other key."""
    titles = {"average": "Average", "performance_drop": "Performance drop"}
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for row in statistics.sort_values("metric", ascending=False, kind="stable").itertuples():
        keys = {"Method": row.method, "Metric": ALL_METRIC_NAMES[row.metric]}
        interval = "" if pd.isna(row.ci_low) else f" ({row.ci_low:.3f} to {row.ci_high:.3f})"
        rows.setdefault((row.method, row.metric), keys)[titles[row.statistic]] = f"{row.mean:.3f}{interval}"
    return pd.DataFrame(rows.values())


def locate_clips(run: Run, plan: Plan) -> pd.DataFrame:
    """Return the `path` and `source_time` of each `clip_id` in `plan`, a plan of annotated recordings."""
    paths = run.read_table(schemas.CATALOG, columns=["source_id", "path"]).drop_duplicates("source_id")
    events = plan.events[["soundscape_id", "source_id", "source_time"]]
    return plan.clips[["clip_id", "soundscape_id", "seconds"]].merge(events).merge(paths)


def has_tagger_scores(run: Run) -> bool:
    """Return whether `run` scored the method `tagger`. The summary is read, so that a damaged record is tolerated."""
    return TAGGER in set(run.read_table(schemas.SUMMARY, columns=["method"]).method)


def is_tagger_only(run: Run) -> bool:
    """Return whether `run` scored the method `tagger`, and no method that scores clips."""
    return set(run.read_table(schemas.SUMMARY, columns=["method"]).method) == {TAGGER}
