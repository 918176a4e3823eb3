"""The scores of the method `tagger` as tables and advice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from fsl.analysis.recommendation import MIN_MARGIN_OVER_CHANCE
from fsl.config.annotated import FIRST_N
from fsl.config.method_registry import format_method_name
from fsl.config.study import format_value_text
from fsl.config.tagger import TAGGER, TAGGER_METRICS
from fsl.errors import ShotcallerError
from fsl.runs import Run
from fsl.store import schemas
from fsl.store.tagger_schemas import TAGGER_COUNTS, TAGGER_SUPPORT

# The metrics that are displayed with their intervals.
MAIN_METRICS = ("file_f_measure", "event_f_measure")
# What a comparison in a metric of clips compares for `tagger`.
CORRESPONDING_METRICS = {"f_measure": MAIN_METRICS, "precision": ("event_precision",), "recall": ("event_recall",)}


@dataclass(frozen=True)
class TaggerAdvice:
    """What to expect at `n_support`. `scores` has each of `TAGGER_METRICS`, and the `chance_level` of file F."""

    n_support: int
    scores: dict[str, float]
    sentences: list[str]


def split_summary(summary: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `summary` that score clips, and those of the method `tagger`."""
    is_tagger = summary.method == TAGGER
    return summary[~is_tagger], summary[is_tagger]


def list_tagger_scores(run: Run, metric: str) -> Iterator[tuple[dict[str, object], pd.DataFrame, pd.DataFrame | None]]:
    """Yield each cell's key, its scores in `metric`, and any chance levels. Both have shape (episodes, classes).

    For a metric of clips, each of its `CORRESPONDING_METRICS` is a cell, whose `method` names that metric.
    """
    # The record can't say whether the table exists: a nightly run's results are compared before they have one.
    if not TAGGER_COUNTS.get_path(run.path).exists():
        return
    names = [metric] if metric in TAGGER_METRICS else CORRESPONDING_METRICS.get(metric, ())
    for values, counts in run.read_table(TAGGER_COUNTS).groupby(list(schemas.CELL)):
        table = counts.pivot(index="episode", columns="label", values=[*TAGGER_METRICS, "chance_level"])
        for name in names:
            method = TAGGER if name == metric else f"{TAGGER} ({TAGGER_METRICS[name]})"
            cell = dict(zip(schemas.CELL, values, strict=True)) | {"method": method, "classes": "novel"}
            yield cell, table[name], table["chance_level"] if name == "file_f_measure" else None


def has_same_support(first: Run, second: Run, cell: Mapping[str, object]) -> bool:
    """Return whether the episodes that both runs have in `cell` teach each shared class from the same recordings."""
    filters = schemas.build_filters(**{name: cell[name] for name in ("protocol", "n_support") if name in cell})
    first_sets, second_sets = (
        run.read_table(TAGGER_SUPPORT, filters=filters).groupby(["episode", "label"]).path.agg(frozenset)
        for run in (first, second)
    )
    first_sets, second_sets = first_sets.align(second_sets, join="inner")
    return bool((first_sets == second_sets).all())


def build_tagger_table(
    summary: pd.DataFrame, *, sampled: str = "classes and episodes", swept_keys: Sequence[str] = ()
) -> tuple[str, pd.DataFrame]:
    """Return a caption, and a row of text for each support size and each combination of `swept_keys`.

    `summary` has rows of the method `tagger`. `sampled` names what the main intervals are over.
    """
    _, rows = split_summary(summary)
    output_rows = []
    for _, cell in rows.groupby([*swept_keys, "n_support"], sort=False):
        metrics = cell.drop_duplicates("metric").set_index("metric")
        values = {key: format_value_text(value) for key, value in cell[list(swept_keys)].astype(object).iloc[0].items()}
        values |= {"n": str(cell.n_support.iloc[0]), "classes": str(cell.n_classes.iloc[0])}
        for metric, name in TAGGER_METRICS.items():
            values[name] = _format_score(metrics.loc[metric])
            if metric == "file_f_measure":
                values["file chance"] = f"{metrics.chance_level[metric]:.2f}"
        output_rows.append(values)
    units = " or ".join(_describe_unit(protocol) for protocol in rows.protocol.unique())
    caption = (
        f"{format_method_name(TAGGER)}: teach and tag on real recordings, taught from n {units} "
        f"(95% interval over {sampled}, or over episodes for one class). Chance is the file F of always answering yes."
    )
    return caption, pd.DataFrame(output_rows)


def build_class_table(run: Run) -> pd.DataFrame:
    """Return each class's means of `TAGGER_METRICS` and of the chance level of file F, by `n_support`."""
    return run.tagger_counts.groupby(["n_support", "label"])[[*TAGGER_METRICS, "chance_level"]].mean().reset_index()


def advise_tagger(run: Run, budget: int) -> TaggerAdvice | None:
    """Describe the largest support size within `budget` recordings. Return None if `run` did not score `tagger`."""
    _, rows = split_summary(run.summary)
    if rows.empty:
        return None
    if budget < (min_budget := rows.max_support_recordings.min()):
        raise ShotcallerError(
            f"budget={budget} is too small: this run's smallest support sets take {min_budget} recordings. "
            f"Run it with support.sizes={budget}."
        )
    size = int(rows.n_support[rows.max_support_recordings <= budget].max())
    metrics = rows[rows.n_support == size].set_index("metric")
    texts = {metric: _format_score(row) for metric, row in metrics.iterrows()}
    file_f = metrics.loc["file_f_measure"]
    counts = run.tagger_counts.query("n_support == @size")
    prevalence = (counts.annotated_file_count / counts.scored_file_count).groupby(counts.label).mean().mean()
    sentences = [
        f"With teach and tag, which use unlabelled audio, from {size} {_describe_unit(file_f.protocol)} of a sound, "
        "expect a file F of "
        f"{texts['file_f_measure']} against a chance level of {file_f.chance_level:.2f}, and an event F of "
        f"{texts['event_f_measure']}.",
        f"They found {metrics['mean']['event_recall']:.0%} of the events, with {texts['false_alarms_per_hour']} false "
        f"alarms per hour. These are means over {file_f.n_classes} class(es) in real recordings, where a class is in "
        f"{prevalence:.1%} of the files on average.",
    ]
    lower_limit = file_f["mean"] if pd.isna(file_f.episode_ci_low) else file_f.episode_ci_low
    if lower_limit - file_f.chance_level < MIN_MARGIN_OVER_CHANCE:
        sentences.append("File F does not clearly beat chance, so judge by event F.")
    return TaggerAdvice(size, metrics["mean"].to_dict() | {"chance_level": float(file_f.chance_level)}, sentences)


def _describe_unit(protocol: str) -> str:
    return "annotations" if protocol == FIRST_N else "annotated recordings"


def _format_score(row: pd.Series) -> str:
    """Format a summary row, whose `name` is its metric."""
    if row.name == "false_alarms_per_hour":
        return f"{row['mean']:,.1f}"
    low, high = (row.ci_low, row.ci_high) if row.n_classes > 1 else (row.episode_ci_low, row.episode_ci_high)
    has_interval = row.name in MAIN_METRICS and not pd.isna(low)
    return f"{row['mean']:.2f}" + f" ({low:.2f}-{high:.2f})" * has_interval
