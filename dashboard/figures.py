"""The figures of a report: both papers' for a run, and the score against each swept key for a study."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import altair as alt
import pandas as pd

from dashboard.charts.classes import plot_confusion_matrix
from dashboard.charts.lines import (
    plot_precision_recall,
    plot_scores_by_session,
    plot_scores_by_size,
    plot_study_scores,
    plot_tagger_scores,
)
from dashboard.charts.scores import compute_score_limit, plot_base_and_novel_scores, plot_scores_by_stratum
from dashboard.labels import ALL_METRIC_NAMES, CHANCE_NOTE, PRECISION_RECALL_NOTE, format_filter_value, get_column_title
from dashboard.study_tables import read_study_rows, select_line_points
from dashboard.tables import count_positive_clips, read_overall_sessions, select_rows
from fsl.analysis.hypothesis_tests import get_main_protocol, read_confusion_matrix
from fsl.analysis.summary_table import describe_sampling
from fsl.analysis.tagger_results import MAIN_METRICS, split_summary
from fsl.config.method_registry import format_method_name
from fsl.runs import Run
from fsl.runs.study import Study
from fsl.store.schemas import CellKey

CHART_WIDTH = 400
INTERVAL_NOTE = f"Bars are 95% intervals over classes and episodes. {CHANCE_NOTE}"


@dataclass(frozen=True)
class Figure:
    """A group of charts with one title and caption."""

    title: str
    caption: str
    charts: list[alt.LayerChart]
    # Whether its scores are of files and events instead of clips.
    is_about_tagger: bool = False


def generate_figures(run: Run) -> Iterator[Figure]:
    """Yield the figures for the run's main protocol, smallest support size and first support condition."""
    clip_rows, tagger_rows = split_summary(run.summary)
    if len(tagger_rows):
        charts = [plot_tagger_scores(tagger_rows, metric=metric) for metric in MAIN_METRICS]
        yield replace(_build_figure("Teach and tag", "File F and event F.", charts), is_about_tagger=True)
    if len(clip_rows):
        yield from _generate_clip_figures(run, clip_rows)


def generate_study_figures(study: Study) -> Iterator[Figure]:
    """Yield novel F-measure against each swept key, or else the support size, with a chart for each encoder.

    Every other column has its first value, which the caption names.
    """
    rows, swept_keys = read_study_rows(study), study.swept_keys
    interval_note = f"Bars are 95% intervals over {describe_sampling(study)}. {CHANCE_NOTE}"
    for x in swept_keys or ["n_support"]:
        for metric in ("f_measure", *MAIN_METRICS):
            metric_rows = select_rows(rows, metric=metric)
            # Where `x` is `encoders`, one chart compares them all.
            for _, subset in metric_rows.groupby("metric" if x == "encoders" else "encoder", sort=False):
                points, filters = select_line_points(
                    subset, x=x, series="method", swept_keys=swept_keys, select_value=lambda _, values: values[0]
                )
                chart = plot_study_scores(points, x=x, series="method", metric=metric)
                description = "; ".join(
                    f"{get_column_title(column)}: {format_filter_value(column, value)}"
                    for column, value in filters.items()
                )
                title = f"{ALL_METRIC_NAMES[metric]} by {get_column_title(x)}"
                figure = _build_figure(title, f"{description}.", [chart], note=interval_note)
                yield replace(figure, is_about_tagger=metric in MAIN_METRICS)


def _generate_clip_figures(run: Run, clip_rows: pd.DataFrame) -> Iterator[Figure]:
    experiment = run.experiment
    protocol = get_main_protocol(experiment.evaluation.protocols)
    support_size, condition = min(experiment.support.sizes), experiment.support.conditions[0]
    summary = select_rows(clip_rows, protocol=protocol)
    novel_rows = select_rows(summary, classes="novel")
    overall_rows = select_rows(summary, stratum="all", support=condition, n_support=support_size)
    novel_methods = list(novel_rows.method.unique())
    method = "dfsl" if "dfsl" in novel_methods else (novel_methods or list(summary.method))[0]
    clip_counts, curves = count_positive_clips(run), run.precision_recall
    sessions = read_overall_sessions(run) if run.has_sessions else None
    description = f"{condition} support, n = {support_size}"

    chart = plot_base_and_novel_scores(select_rows(overall_rows, method=method), category="encoder", metric="f_measure")
    caption = f"After figure 2 of “Who calls the shots?”: {format_method_name(method)}, {description}."
    yield _build_figure("Encoders", caption, [chart])
    for encoder in dict.fromkeys(summary.encoder):
        charts = [
            plot_base_and_novel_scores(select_rows(overall_rows, encoder=encoder), category="method", metric=metric)
            for metric in ("average_precision", "f_measure")
        ]
        caption = f"After the tables of “Few-shot continual learning”: {description}."
        yield _build_figure(f"Methods on {encoder}", caption, charts)
        filters = {"encoder": encoder, "protocol": protocol, "n_support": support_size, "support": condition}
        yield from _generate_curve_figures(select_rows(curves, **filters), encoder, description)
        if sessions is not None:
            yield from _generate_session_figures(select_rows(sessions, **filters), encoder, description)
        if not novel_methods:
            continue
        rows = select_rows(novel_rows, encoder=encoder, stratum="all", support=condition)
        if rows.n_support.nunique() > 1:
            chart = plot_scores_by_size(rows, metric="f_measure", score_limit=compute_score_limit(summary, "f_measure"))
            caption = f"After figure 3 of “Who calls the shots?”: {condition} support."
            yield _build_figure(f"Support size on {encoder}", caption, [chart])
        yield from _generate_support_figures(novel_rows.merge(clip_counts), encoder, support_size)
        cell = CellKey(encoder=encoder, method=method, protocol=protocol, n_support=support_size, support=condition)
        yield _build_confusion_figure(run, cell)


def _generate_curve_figures(curves: pd.DataFrame, encoder: str, description: str) -> Iterator[Figure]:
    """Yield the precision-recall figure, unless `curves` is empty, as in the runs of 0.2.0."""
    if charts := [plot_precision_recall(rows) for _, rows in curves.groupby("classes")][::-1]:
        title = f"Precision against recall on {encoder}"
        yield _build_figure(title, f"With {description}.", charts, note=PRECISION_RECALL_NOTE)


def _generate_session_figures(sessions: pd.DataFrame, encoder: str, description: str) -> Iterator[Figure]:
    panels = (("all", "f_measure"), ("all", "accuracy"), ("novel", "f_measure"), ("base", "f_measure"))
    charts = [
        plot_scores_by_session(rows, metric=metric)
        for class_set, metric in panels
        if len(rows := select_rows(sessions, classes=class_set, metric=metric))
    ]
    if charts:
        yield _build_figure(f"Score by session on {encoder}", f"With {description}.", charts)


def _build_figure(title: str, caption: str, charts: list[alt.LayerChart], *, note: str = INTERVAL_NOTE) -> Figure:
    return Figure(title, f"{caption} {note}", [chart.properties(width=CHART_WIDTH) for chart in charts])


def _generate_support_figures(novel_rows: pd.DataFrame, encoder: str, support_size: int) -> Iterator[Figure]:
    caption = f"After figure 4 of “Who calls the shots?”: novel classes, n = {support_size}."
    for method, rows in select_rows(novel_rows, encoder=encoder, n_support=support_size).groupby("method", sort=False):
        charts = [
            plot_scores_by_stratum(
                rows,
                series="support",
                stratum=stratum,
                metric=metric,
                score_limit=compute_score_limit(novel_rows, metric),
            )
            for stratum, metric in (("polyphony", "f_measure"), ("snr", "recall"))
            if select_rows(rows, stratum=stratum).level.nunique() > 1
        ]
        if charts:
            yield _build_figure(f"Support sets for {format_method_name(method)} on {encoder}", caption, charts)


def _build_confusion_figure(run: Run, cell: CellKey) -> Figure:
    caption = (
        "After figure 2 of “Few-shot continual learning”. Base classes come before the lines, and novel ones after. "
        "A false label is shared evenly among the clip's true labels."
    )
    chart = plot_confusion_matrix(read_confusion_matrix(run, cell), base_class_count=len(run.record["classes"]["base"]))
    return Figure(f"Confusion of {format_method_name(cell['method'])} on {cell['encoder']}", caption, [chart])
