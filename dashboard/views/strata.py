"""The charts by test polyphony and SNR, which two pages show."""

import pandas as pd
import streamlit as st

from dashboard.charts.scores import compute_score_limit, plot_scores_by_stratum
from dashboard.components import open_section, show_downloadable_chart
from dashboard.downloads import Provenance
from dashboard.labels import EMPTY_CELL_NOTE, HELP_TEXTS, METRIC_NAMES, NO_SNR_NOTE, STRATUM_NAMES
from dashboard.loading import load_positive_clip_counts, load_summary
from dashboard.tables import select_rows
from fsl.runs import Run


def show_stratum_charts(
    run: Run, rows: pd.DataFrame, provenance: Provenance, *, series: str, metric: str, interval: str = "classes"
) -> None:
    """Show one chart per stratum. The parameters are those of `plot_scores_by_stratum`."""
    if rows.empty:
        st.info(EMPTY_CELL_NOTE)
        return
    score_limit = compute_score_limit(load_summary(run), metric)
    for column, (stratum, stratum_name) in zip(st.columns(2, gap="large"), STRATUM_NAMES.items(), strict=True):
        with column, open_section(f"{METRIC_NAMES[metric]} by test {stratum_name}", help_text=HELP_TEXTS[stratum]):
            points = select_rows(rows, stratum=stratum).merge(load_positive_clip_counts(run))
            if points.empty:
                st.info(NO_SNR_NOTE)
                continue
            chart = plot_scores_by_stratum(
                points, series=series, stratum=stratum, metric=metric, score_limit=score_limit, interval=interval
            )
            show_downloadable_chart(chart, points, f"scores by {stratum}", provenance)
