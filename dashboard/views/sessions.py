"""The section with the scores by incremental session."""

import streamlit as st

from dashboard.charts.lines import plot_scores_by_session
from dashboard.components import show_caption, show_downloadable_chart, show_table
from dashboard.downloads import Provenance
from dashboard.labels import ALL_METRIC_NAMES, CLASS_SET_NAMES, EMPTY_CELL_NOTE
from dashboard.loading import cache_by_run
from dashboard.selection import select_option
from dashboard.tables import build_session_table, describe_sessions, read_overall_sessions, select_rows
from fsl.runs import Run

load_overall_sessions = cache_by_run(read_overall_sessions)


def show_sessions(run: Run, filters: dict[str, object], metric: str, provenance: Provenance) -> None:
    """Show `metric` and top-1 accuracy by session, for the cells that match `filters` and differ only in method."""
    rows = select_rows(load_overall_sessions(run), **filters)
    if rows.empty:
        st.info(EMPTY_CELL_NOTE)
        return
    class_sets = [name for name in CLASS_SET_NAMES if name in set(rows.classes)]
    class_set = select_option(
        "session_classes", class_sets, format_option=CLASS_SET_NAMES.__getitem__, container=st.columns(2)[0]
    )
    rows = select_rows(rows, classes=class_set)
    metrics = [name for name in (metric, "accuracy") if name in set(rows.metric)]
    for column, name in zip(st.columns(2, gap="large"), metrics, strict=False):
        with column:
            points = select_rows(rows, metric=name)
            show_downloadable_chart(
                plot_scores_by_session(points, metric=name),
                points,
                f"{ALL_METRIC_NAMES[name]} by session",
                provenance.add_filters(classes=class_set, metric=name),
            )
    show_caption(describe_sessions(run))
    statistics = select_rows(run.session_statistics, **filters, classes=class_set)
    table = build_session_table(statistics[statistics.metric.isin(metrics)])
    show_table(table, "session statistics", provenance.add_filters(classes=class_set))
