"""The Methods and encoders page: comparisons of both, and the tests of the papers' claims."""

import pandas as pd
import streamlit as st

from dashboard.charts import scores as charts
from dashboard.charts.lines import plot_precision_recall, plot_scores_by_size
from dashboard.components import open_section, show_caption, show_chance_note, show_downloadable_chart, show_table
from dashboard.downloads import Provenance
from dashboard.labels import HELP_TEXTS, METRIC_NAMES, PRECISION_RECALL_NOTE, SUPPORT_DESCRIPTIONS
from dashboard.loading import cache_by_run, load_summary
from dashboard.selection import select_cell, select_metric
from dashboard.tables import (
    has_tagger_scores,
    is_tagger_only,
    list_recommendable_methods,
    measure_cell_forgetting,
    select_rows,
)
from dashboard.views.exclusions import show_exclusions
from dashboard.views.sessions import show_sessions
from dashboard.views.strata import show_stratum_charts
from dashboard.views.tagger import show_tagger_scores
from fsl.analysis.hypothesis_tests import evaluate_run_claims
from fsl.config.method_registry import format_method_name
from fsl.errors import ShotcallerError
from fsl.runs import Run
from fsl.store.schemas import CellKey

MIN_CLIPS_PER_SECOND = 0.1

load_claim_verdicts = cache_by_run(evaluate_run_claims)
load_forgetting = cache_by_run(measure_cell_forgetting)


@cache_by_run
def load_precision_recall(run: Run) -> pd.DataFrame:
    """Return `run.precision_recall`."""
    return run.precision_recall


def show_page(run: Run, provenance: Provenance) -> None:
    """Show the page for `run`. Its downloads extend `provenance` with their filters."""
    st.title("Which method and encoder should I use?", anchor=False)
    if has_tagger_scores(run):
        show_tagger_scores(run, provenance)
        if is_tagger_only(run):
            return
        st.divider()
    summary = load_summary(run)
    cell = select_cell(summary, "encoder", "n_support", "support", "protocol")
    metric = select_metric()
    encoder, support_size = cell["encoder"], cell["n_support"]
    shared_filters = {"support": cell["support"], "protocol": cell["protocol"], "metric": metric}
    rows = select_rows(summary, **shared_filters)
    overall_rows = select_rows(rows, stratum="all")
    size_provenance = provenance.add_filters(n_support=support_size, **shared_filters)
    cell_provenance = size_provenance.add_filters(encoder=encoder)
    score_limit = charts.compute_score_limit(summary, metric)
    show_caption("Bars on this page are 95% intervals over classes and episodes.")
    show_chance_note(metric)
    show_exclusions(run)

    left, right = st.columns(2, gap="large")
    with left, open_section("Score against support size", help_text=HELP_TEXTS["n_support"]):
        points = _select_novel_rows(select_rows(overall_rows, encoder=encoder))
        chart = plot_scores_by_size(points, metric=metric, score_limit=score_limit)
        show_downloadable_chart(
            chart, points, "scores by size", provenance.add_filters(encoder=encoder, **shared_filters)
        )
    with right, open_section("Base against novel classes", help_text=HELP_TEXTS["classes"]):
        points = select_rows(overall_rows, encoder=encoder, n_support=support_size)
        chart = charts.plot_base_and_novel_scores(points, category="method", metric=metric)
        show_downloadable_chart(chart, points, "base and novel scores", cell_provenance)

    if len(points := select_rows(rows, encoder=encoder, n_support=support_size, classes="novel")):
        show_stratum_charts(run, points, cell_provenance, series="method", metric=metric)

    methods = list_recommendable_methods(overall_rows.method)
    encoder_rows = select_rows(overall_rows[overall_rows.method.isin(methods)], n_support=support_size)
    left, right = st.columns(2, gap="large")
    with left, open_section("Accuracy against cost", help_text=HELP_TEXTS["cost"]):
        points = _assign_embedding_times(run, _select_novel_rows(encoder_rows))
        chart = charts.plot_score_against_cost(points, metric=metric, score_limit=score_limit)
        show_downloadable_chart(chart, points, "scores against cost", size_provenance)
    with right, open_section("Forgetting", help_text=HELP_TEXTS["forgetting"]):
        _show_forgetting(run, cell, metric, cell_provenance)
    if rows.encoder.nunique() > 1:
        with right, open_section("Encoders on base and novel classes"):
            _show_encoder_scores(encoder_rows, metric, size_provenance)
    cell_filters = {key: value for key, value in cell.items() if key != "method"}
    with open_section():
        _show_precision_recall(run, cell_filters, provenance.add_filters(**cell_filters))
        if run.has_sessions:
            with open_section("Score by session", help_text=HELP_TEXTS["sessions"]):
                show_sessions(run, cell_filters, metric, cell_provenance)
    with open_section("The papers' findings", help_text=HELP_TEXTS["findings"]):
        _show_claim_verdicts(run, encoder, provenance.add_filters(encoder=encoder))


def _select_novel_rows(rows: pd.DataFrame) -> pd.DataFrame:
    novel_rows = select_rows(rows, classes="novel")
    if novel_rows.empty:
        raise ShotcallerError("No method has scores for novel classes with this support set.")
    return novel_rows


def _show_precision_recall(run: Run, filters: dict[str, object], provenance: Provenance) -> None:
    rows = select_rows(load_precision_recall(run), **filters)
    if rows.empty:
        return
    with open_section("Precision against recall", help_text=HELP_TEXTS["precision_recall"]):
        for column, class_set in zip(st.columns(2, gap="large"), ("novel", "base"), strict=True):
            if len(points := select_rows(rows, classes=class_set)):
                with column:
                    chart = plot_precision_recall(points)
                    show_downloadable_chart(chart, points, f"{class_set} precision and recall", provenance)
        show_caption(PRECISION_RECALL_NOTE)


def _assign_embedding_times(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    milliseconds_per_clip = {
        name: 1_000 / max(profile["clips_per_second"], MIN_CLIPS_PER_SECOND)
        for name, profile in run.record["encoders"].items()
        if "external" not in profile["device"]
    }
    return rows.assign(milliseconds=rows.encoder.map(milliseconds_per_clip))


def _show_encoder_scores(rows: pd.DataFrame, metric: str, provenance: Provenance) -> None:
    best_method = _select_novel_rows(rows).groupby("method")["mean"].mean().idxmax()
    points = select_rows(rows, method=best_method)
    chart = charts.plot_base_and_novel_scores(points, category="encoder", metric=metric)
    show_downloadable_chart(chart, points, "scores by encoder", provenance.add_filters(method=best_method))
    show_caption(f"With {format_method_name(best_method)}, which has the highest mean.")


def _show_forgetting(run: Run, cell: CellKey, metric: str, provenance: Provenance) -> None:
    metric = metric if metric == "average_precision" else "f_measure"
    forgetting = load_forgetting(run, cell["protocol"], cell["n_support"], cell["support"])
    rows = select_rows(forgetting, encoder=cell["encoder"], metric=metric)
    if rows.empty:
        st.info("This needs a method that changes the base scores, such as `dfsl`, beside one that keeps them.")
        return
    chart = charts.plot_score_changes(rows, title=f"Change in base {METRIC_NAMES[metric]}", category="method")
    show_downloadable_chart(chart, rows, "forgetting", provenance.add_filters(metric=metric))
    show_caption(
        f"With {cell['n_support']} {SUPPORT_DESCRIPTIONS[cell['support']]}, under the {cell['protocol']} protocol. "
        "Methods that keep the base scores are omitted."
    )


def _show_claim_verdicts(run: Run, encoder: str, provenance: Provenance) -> None:
    rows = load_claim_verdicts(run)
    # A claim that compares encoders has an empty `encoder`.
    rows = rows[rows.encoder.isin([encoder, ""])]
    verdict_counts = "; ".join(f"{verdict}: {count}" for verdict, count in rows.verdict.value_counts().items())
    show_caption(f"On {encoder}, {verdict_counts}.")
    is_tested = rows.verdict != "not tested"
    claim_columns = ["paper", "section", "claim"]
    if is_tested.any():
        tested_claims = rows.loc[is_tested, [*claim_columns, "verdict", "effect", "low", "high"]]
        tested_claims = tested_claims.rename(columns={"low": "from", "high": "to"})
        show_table(tested_claims.rename(columns=str.capitalize), "findings", provenance, scrollable=False)
    with st.expander("Claims that this run can't test"):
        untested_claims = rows.loc[~is_tested, [*claim_columns, "note"]]
        show_table(untested_claims.rename(columns=str.capitalize), "untested claims", provenance)
