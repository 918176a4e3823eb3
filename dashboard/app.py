"""The Streamlit entry point: navigation, and the run and study selectors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import streamlit as st

from dashboard import history
from dashboard.components import open_section, show_table
from dashboard.downloads import Provenance
from dashboard.loading import load_clip_origin, load_origin
from dashboard.selection import get_requested_value, select_option, set_requested_value, sync_query_params
from dashboard.views import classes, data, methods, runs, studies, support
from fsl.files.markup import escape_markdown
from fsl.machine import default_home
from fsl.runs import Run, list_runs
from fsl.runs.study import Study, list_studies

# By URL path. Streamlit serves the default page at the root.
PAGES = {
    "": ("Support sets", support.show_page),
    "methods": ("Methods and encoders", methods.show_page),
    "classes": ("Classes", classes.show_page),
    "data": ("Data", data.show_page),
    "runs": ("Runs", runs.show_page),
}
STUDIES_PATH = "studies"
POLL_INTERVAL_SECONDS = 5
MAX_DISPLAYED_ID_LENGTH = 80


@st.fragment(run_every=POLL_INTERVAL_SECONDS)
def poll_runs(home: Path, known_ids: list[str], known_statuses: list[str] | None) -> None:
    """Rerun the app if the ids in `home` changed, or the unfinished runs' statuses, unless those are None."""
    if list_result_ids(home) != known_ids:
        st.rerun()
    if known_statuses is not None and history.list_unfinished_runs(home).Status.tolist() != known_statuses:
        st.rerun()


def list_result_ids(home: Path) -> list[str]:
    """Return the ids of the runs and studies in `home`."""
    return [*(run.id for run in list_runs(home)), *(study.id for study in list_studies(home))]


def select_result(kind: str, display_names: dict[str, str]) -> str:
    """Show the selector of `kind`, `run` or `study`, and return an id. `display_names` is by id, newest first."""
    requested_id = get_requested_value(kind)
    if requested_id and requested_id not in display_names:
        displayed_id = requested_id[:MAX_DISPLAYED_ID_LENGTH]
        st.warning(escape_markdown(f"There is no {kind} '{displayed_id}' in this home, so the newest is shown."))
    selected_id = select_option(kind, list(display_names), format_option=display_names.__getitem__)
    if requested_id is None:
        # The selection must not change when a newer one is published.
        set_requested_value(kind, selected_id)
    if selected_id != next(iter(display_names)):
        st.sidebar.caption(f"There is a newer {kind}.")
    return selected_id


def show_provenance(source: Run | Study) -> Provenance:
    """Show the warnings of `source` and the origin of its scores, and return them for its downloads."""
    provenance = Provenance(source.id, id_field="study_id" if isinstance(source, Study) else "run_id")
    with open_section():
        # The sections about `tagger` replace the origin with their own.
        origin = load_origin(source) if isinstance(source, Study) else load_clip_origin(source)
        provenance = replace(provenance, warnings=tuple(source.cautions), origin=origin)
        for warning in provenance.warnings:
            st.warning(escape_markdown(warning))
        if text := load_origin(source):
            st.info(escape_markdown(text), icon=":material/graphic_eq:")
    return provenance


def render_page(page_path: str, show_page: Callable[[Run, Provenance], None]) -> None:
    """Show the run selector, the selected run's provenance, and the content of `show_page`."""
    home = default_home()
    known_ids, runs_by_id = list_result_ids(home), {run.id: run for run in list_runs(home)}
    unfinished_runs = history.list_unfinished_runs(home) if page_path == "runs" or not runs_by_id else None
    if runs_by_id:
        with sync_query_params(page_path):
            run = runs_by_id[select_result("run", history.format_run_names(runs_by_id))]
            provenance = show_provenance(run)
            with open_section():
                show_page(run, provenance)
    else:
        st.info("There are no runs in this home yet. Start one with `shotcaller run demo`, and it will appear here.")
        if unfinished_runs is not None and len(unfinished_runs):
            show_table(unfinished_runs[["Run", "Status"]], "unfinished runs", Provenance())
    poll_runs(home, known_ids, None if unfinished_runs is None else unfinished_runs.Status.tolist())


def render_studies_page() -> None:
    """Show the study selector, the selected study's provenance, and its page."""
    home = default_home()
    known_ids, studies_by_id = list_result_ids(home), {study.id: study for study in list_studies(home)}
    if studies_by_id:
        with sync_query_params(STUDIES_PATH):
            study = studies_by_id[select_result("study", history.format_study_names(studies_by_id))]
            provenance = show_provenance(study)
            with open_section():
                studies.show_page(study, provenance)
    else:
        st.info("There are no studies in this home yet. `shotcaller study --help` shows how to start one.")
    poll_runs(home, known_ids, None)


st.set_page_config(page_title="Shotcaller", layout="wide", initial_sidebar_state=310)
st.html(Path(__file__).with_name("style.css"))
pages = [
    st.Page(partial(render_page, path, show_page), title=title, url_path=path or "support", default=not path)
    for path, (title, show_page) in PAGES.items()
]
st.navigation([*pages, st.Page(render_studies_page, title="Studies", url_path=STUDIES_PATH)], position="top").run()
