"""The Studies page: any metric against any swept key, and the study's tables and files."""

import pandas as pd
import streamlit as st

from dashboard.charts.lines import plot_study_scores
from dashboard.components import (
    open_section,
    show_caption,
    show_chance_note,
    show_download_button,
    show_downloadable_chart,
    show_table,
)
from dashboard.downloads import Provenance
from dashboard.labels import ALL_METRIC_NAMES, HELP_TEXTS, format_filter_value, get_column_title
from dashboard.loading import cache_by_run
from dashboard.selection import select_option
from dashboard.study_tables import build_member_table, read_config_text, read_study_rows, select_line_points
from dashboard.tables import select_rows
from fsl.analysis.summary_table import describe_sampling, list_summary_tables
from fsl.errors import ShotcallerError
from fsl.runs.study import CONFIG_FILE, REFERENCES_FILE, TABLES_FILE, Study

SERIES_COLUMNS = ("method", "encoder", "support", "protocol", "n_support")

load_study_rows = cache_by_run(read_study_rows)
load_summary_tables = cache_by_run(list_summary_tables)


def show_page(study: Study, provenance: Provenance) -> None:
    """Show the page for `study`. Its downloads extend `provenance` with their filters."""
    st.title("How does a setting change the score?", anchor=False)
    with open_section():
        _show_chart(study, provenance)
    with open_section("Summary"):
        for index, (caption, table) in enumerate(load_summary_tables(study), start=1):
            show_caption(caption)
            show_table(table, f"summary {index}", provenance)
    with open_section("For a paper", help_text=HELP_TEXTS["paper_files"]), st.container(horizontal=True):
        texts = (study.latex, study.bibtex, read_config_text(study))
        for file_name, text in zip((TABLES_FILE, REFERENCES_FILE, CONFIG_FILE), texts, strict=True):
            name, _, extension = file_name.partition(".")
            show_download_button(name, provenance, extension, text.encode, label=file_name)
    with open_section("Runs"):
        show_table(build_member_table(study), "runs", provenance)


def _show_chart(study: Study, provenance: Provenance) -> None:
    rows, swept_keys = load_study_rows(study), study.swept_keys
    if rows.empty:
        raise ShotcallerError("This study built data sets, so it has no scores.")
    metrics = [metric for metric in ALL_METRIC_NAMES if metric in set(rows.metric)]
    metric = select_option("metric", metrics, format_option=ALL_METRIC_NAMES.__getitem__)
    x = select_option("x", [*swept_keys, "n_support"], format_option=get_column_title)
    series_columns = [column for column in (*SERIES_COLUMNS, *swept_keys) if column != x]
    series = select_option("series", series_columns, format_option=get_column_title)

    def select_value(column: str, values: list[object]) -> object:
        # The prefix keeps a swept key apart from the page's other query parameters.
        key = f"sweep.{column}" if column in swept_keys else column
        return select_option(key, values, format_option=lambda value: format_filter_value(column, value))

    points, filters = select_line_points(
        select_rows(rows, metric=metric), x=x, series=series, swept_keys=swept_keys, select_value=select_value
    )
    with open_section(f"{ALL_METRIC_NAMES[metric]} by {x if x in swept_keys else 'support size'}"):
        chart = plot_study_scores(points, x=x, series=series, metric=metric)
        show_downloadable_chart(chart, points, f"scores by {x}", provenance.add_filters(metric=metric, **filters))
        show_caption(f"{_format_sample_sizes(points)} Bars are 95% intervals over {describe_sampling(study)}.")
        show_chance_note(metric)


def _format_sample_sizes(points: pd.DataFrame) -> str:
    return f"Runs for each point: up to {points.run_count.max()}. Classes: up to {points.n_classes.max()}."
