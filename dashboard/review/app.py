"""The review page's Streamlit entry point."""

from pathlib import Path

import streamlit as st

from dashboard.review.candidate_view import run_script, show_candidate
from dashboard.review.results_view import show_results
from dashboard.review.state import RankingUpdater, get_updater
from fsl.errors import ShotcallerError
from fsl.files.markup import escape_markdown
from fsl.tagging.model import TaughtModel
from fsl.tagging.review.class_review import ClassReview, Order

POLL_INTERVAL_SECONDS = 2
MAX_DISPLAYED_NOTICES = 100


@st.fragment(run_every=POLL_INTERVAL_SECONDS)
def poll_changes(updater: RankingUpdater, displayed_model: TaughtModel, was_updating: bool) -> None:
    """Rerun the page when an update of the ranking finishes, or when another tab or process edits the model."""
    try:
        has_changed = updater.session.read_model() is not displayed_model
    except ShotcallerError:
        has_changed = True
    if has_changed or (was_updating and not updater.is_running):
        st.rerun()


def select_class(labels: list[str]) -> str:
    """Show the class selector, whose value is kept in the URL, and return its value."""
    if st.session_state.get("label") not in labels:
        requested = st.query_params.get("label")
        st.session_state["label"] = requested if requested in labels else labels[0]
    label = st.selectbox("Class", labels, key="label")
    if label != st.query_params.get("label", labels[0]):
        st.query_params["label"] = label
        # A focused selector would receive the labelling keys as text.
        run_script("document.activeElement.blur()")
    return label


def show_page(updater: RankingUpdater) -> None:
    session = updater.session
    if not (labels := list(session.read_model().classes)):
        raise ShotcallerError("The model no longer has any class. Teach one, and reload this page.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.title("Review", anchor=False, width="content")
        with st.container(gap=None):
            label = select_class(labels)
        order = st.segmented_control("Order", list(Order), default=Order.INFORMATIVE, required=True)
    with st.container(key="progress"), st.spinner("Ranking the candidates"):
        updater.request_update(label)
    is_updating, model, ranking = updater.is_running, session.read_model(), session.ranking
    if label not in model.classes or label not in ranking:
        st.rerun()
    review = ClassReview(model, label, ranking[label], session.recordings)
    with st.container():
        show_candidate(session, review, order, is_updating=is_updating)
    with st.container():
        show_results(session, review, order)
    st.html(f"<script>{Path(__file__).with_name('shortcuts.js').read_text()}</script>", unsafe_allow_javascript=True)
    if session.notices:
        with st.expander(f"{len(session.notices):,} notice(s) on the recordings", icon=":material/warning:"):
            st.text("\n".join(session.notices[:MAX_DISPLAYED_NOTICES]).encode(errors="replace").decode())
    poll_changes(updater, model, is_updating)


st.set_page_config(page_title="Shotcaller review", layout="wide")
for directory in Path(__file__).parents[:2]:
    st.html(directory / "style.css")
try:
    show_page(get_updater())
except (ShotcallerError, OSError) as error:
    st.error(escape_markdown(str(error)))
