"""The Runs page: run statuses, the nightly trend, the selected run's stages and training, and a comparison."""

import json
import os
from pathlib import Path
from urllib.parse import quote, urlsplit

import pandas as pd
import streamlit as st

from dashboard import history
from dashboard.charts.runs import plot_nightly_trend, plot_stage_times, plot_training_curve
from dashboard.charts.scores import plot_score_changes
from dashboard.components import Link, open_section, show_caption, show_downloadable_chart, show_table
from dashboard.downloads import Provenance
from dashboard.labels import HELP_TEXTS
from dashboard.loading import cache_by_run, load_origin, load_summary
from dashboard.selection import select_option
from dashboard.tables import select_rows
from fsl.analysis.comparison import compare_configs, compare_results
from fsl.analysis.nightly_outliers import compute_monitored_scores
from fsl.config.method_registry import format_method_name
from fsl.runs import Run, find_run, list_runs
from fsl.store import schemas
from fsl.store.service_discovery import find_running_service

MAX_PLOTTED_CHANGES = 12


def show_page(run: Run, provenance: Provenance) -> None:
    """Show the page for `run`. Its downloads extend `provenance` with their filters."""
    st.title("How did the runs go?", anchor=False)
    with open_section("All runs", help_text=HELP_TEXTS["status"]):
        _show_all_runs(run.home)
    with open_section("Nightly trend", help_text=HELP_TEXTS["trend"]):
        _show_nightly_trend(run)
    left, right = st.columns(2, gap="large")
    with left, open_section("Stage times"):
        stages = pd.DataFrame(run.record["stages"])
        show_downloadable_chart(plot_stage_times(stages), stages, "stage times", provenance)
    with right, open_section("Training curves", help_text=HELP_TEXTS["training"]):
        _show_training_curve(run, provenance)
    with open_section(), st.expander("This run's config and versions"):
        st.code(json.dumps({"config": run.record["config"], "versions": run.record["versions"]}, indent=2), "json")
    with open_section("Two runs compared", help_text=HELP_TEXTS["against"]):
        _show_comparison(run, provenance)


def _get_prefect_url(home: Path) -> str | None:
    if service := find_running_service(home):
        # `serve` binds both servers to one host, which the browser may reach under another host name.
        host_name = urlsplit(st.context.url or service.api_url).hostname
        return f"http://{host_name}:{urlsplit(service.api_url).port}"
    return os.environ.get("PREFECT_UI_URL") or os.environ.get("PREFECT_API_URL", "").removesuffix("/api") or None


def _show_all_runs(home: Path) -> None:
    rows = history.list_all_runs(home)
    prefect_url = _get_prefect_url(home)
    if prefect_url:
        links = [
            Link(f"{prefect_url}/runs/flow-run/{quote(flow_run_id)}") if flow_run_id else ""
            for flow_run_id in rows.flow_run.fillna("")
        ]
        rows["Prefect"] = pd.Series(links, rows.index, dtype=object)
    show_table(rows.drop(columns="flow_run"), "runs", Provenance())
    if not prefect_url:
        st.caption("Start `shotcaller serve` to get a link to each run in Prefect.")


def _show_nightly_trend(run: Run) -> None:
    nights = history.list_nightly_scores(run)
    if nights.empty:
        st.info("There are no nightly runs yet. Start them with `shotcaller serve --nightly EXPERIMENT`.")
        return
    if "night" not in run.record:
        show_caption("The selected run is not nightly, so this is the series of the newest nightly run.")
    elif gate_warning := run.record["night"].get("gate_warning"):
        show_caption(gate_warning)
    encoder = select_option("encoder", nights.encoder.unique().tolist())
    nights = select_rows(nights, encoder=encoder).assign(chance_level=float("nan"))
    newest_run = find_run(run.home, nights.run.iloc[-1])
    provenance = Provenance(filters={"newest_run": newest_run.id, "encoder": encoder})
    with open_section():
        provenance = Provenance(
            warnings=tuple(newest_run.cautions), filters=provenance.filters, origin=load_origin(newest_run)
        )
        # Reading the summary of every night would take seconds.
        chance_levels = compute_monitored_scores(load_summary(newest_run), "chance_level")
        nights["chance_level"] = nights.score_name.map(chance_levels).where(nights.run == newest_run.id)
    show_downloadable_chart(plot_nightly_trend(nights), nights, "nightly trend", provenance)
    show_caption("Novel F-measure for each method, and base F-measure, as means over the grid. Circles mark outliers.")
    show_caption("Dashed lines show the newest night's base and novel chance levels.")
    if len(outliers := nights.loc[nights.flagged != "", ["date", "flagged"]]):
        show_table(outliers[::-1].set_axis(["Night", "Flag"], axis=1), "flags", provenance)


@cache_by_run
def _load_training_curves(run: Run) -> dict[str, pd.DataFrame]:
    curves = {}
    for cell, rows in run.read_table(schemas.CURVES).groupby(list(schemas.CELL), dropna=False, sort=False):
        encoder, method, protocol, support_size, condition = cell
        suffix = "" if pd.isna(support_size) else f", {support_size:g} {condition} clips, {protocol}"
        curves[f"{format_method_name(method)} on {encoder}{suffix}"] = rows
    return curves


def _show_training_curve(run: Run, provenance: Provenance) -> None:
    curves = _load_training_curves(run)
    if not curves:
        st.info("This run trained no model.")
        return
    name = select_option("training", list(curves), container=st.container())
    chart = plot_training_curve(curves[name])
    show_downloadable_chart(chart, curves[name], "training curve", provenance.add_filters(training=name))


@cache_by_run
def _load_comparison(baseline_run: Run, run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    return compare_configs(baseline_run, run), compare_results(baseline_run, run)


def _show_comparison(run: Run, provenance: Provenance) -> None:
    other_runs = {other.id: other for other in list_runs(run.home) if other.id != run.id}
    baseline_id = select_option("against", ["none", *other_runs], container=st.columns(2)[0])
    if baseline_id not in other_runs:
        return
    provenance = provenance.add_filters(baseline_run=baseline_id)
    config_differences, results = _load_comparison(other_runs[baseline_id], run)
    show_caption(f"A is {baseline_id}, and B is {run.id}.")
    show_caption(f"A: {load_origin(other_runs[baseline_id])}")
    for warning in sorted(set(other_runs[baseline_id].cautions) - set(run.cautions)):
        show_caption(f"A: {warning}")
    if config_differences.empty:
        show_caption("Their settings, source files and versions are the same.")
    else:
        show_table(config_differences, "settings that differ", provenance)
    if results.empty:
        st.info("The two runs have no cell of the grid in common.")
        return
    results = results.sort_values("change", key=abs, ascending=False)
    largest_changes = results.head(MAX_PLOTTED_CHANGES)
    names = [
        f"{format_method_name(row.method)} {row.classes}, {row.n_support} {row.support}, {row.protocol}"
        for row in largest_changes.itertuples()
    ]
    if largest_changes.encoder.nunique() > 1:
        names = list(largest_changes.encoder + " " + names)
    chart = plot_score_changes(largest_changes.assign(name=names), title="Largest changes in F-measure, B minus A")
    show_downloadable_chart(chart, largest_changes, "changes", provenance)
    show_table(results, "results compared", provenance)
