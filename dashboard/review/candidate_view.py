"""The candidate under review, with its player and the buttons that label it."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

import streamlit as st

from dashboard.components import show_caption, show_chart
from dashboard.review.charts import plot_spectrogram
from dashboard.review.preview import SPEEDS, render_preview, select_speed
from fsl.errors import ShotcallerError
from fsl.files.markup import escape_markdown
from fsl.tagging.review.class_review import ClassReview, Order
from fsl.tagging.review.counts import format_file_names
from fsl.tagging.review.records import Candidate, Verdict
from fsl.tagging.review.session import ReviewSession

VERDICT_ICONS = {Verdict.TRUE: "check", Verdict.FALSE: "close", Verdict.UNSURE: "question_mark"}
CONTEXT_SCALES = {"Narrow": 0.25, "Normal": 1.0, "Wide": 4.0}
PLAY_SCRIPT = "for (const audio of document.querySelectorAll('audio')) { audio.currentTime = 0; audio.play() }"


@dataclass
class TabState:
    """One browser tab's state."""

    # By class and order. A candidate stays until it is labelled, so an update never replaces it during a key press.
    candidates: dict[tuple[str, Order], Candidate] = field(default_factory=dict)
    # Why the last edit was not saved.
    error: str | None = None


def get_tab_state() -> TabState:
    return cast(TabState, st.session_state.setdefault("tab_state", TabState()))


@contextlib.contextmanager
def record_edit_error() -> Iterator[None]:
    """Keep the error of an edit in a widget's callback, for the page to show."""
    state = get_tab_state()
    state.error = None
    try:
        yield
    except (ShotcallerError, OSError) as error:
        state.error = f"That change was not saved: {error}"


def undo_verdict(session: ReviewSession, candidate: Candidate, order: Order) -> None:
    """Remove the verdict on `candidate`, and show it again."""
    with record_edit_error():
        session.undo_verdict(candidate)
        get_tab_state().candidates[candidate.label, order] = candidate


def run_script(script: str) -> None:
    """Run `script` in the browser. Streamlit runs only a script whose text has changed."""
    st.html(f"<script>{script} // {uuid.uuid4().hex}</script>", unsafe_allow_javascript=True)


def show_candidate(session: ReviewSession, review: ClassReview, order: Order, *, is_updating: bool) -> None:
    """Show the next candidate in `order`, or why there is none. `is_updating` means that the ranking is outdated."""
    candidate = _select_candidate(review, order)
    # Fixed containers keep the buttons in place when there is no candidate.
    preview_area, button_area = st.container(), st.container(horizontal=True, vertical_alignment="center")
    with preview_area:
        if candidate:
            _show_preview(review, candidate)
        elif len(review.unlabelled):
            st.info("Every detection is labelled. Choose another order for the candidates below the threshold.")
        elif review.records:
            st.info("Every candidate of this class in these recordings is labelled.")
        else:
            st.info("This class has no candidates in these recordings, apart from any examples that it was taught.")
    with button_area:
        _show_buttons(session, review, candidate, order)
        saved = f"Last saved: {review.records[-1].verdict}. " if review.records else ""
        show_caption(saved + ("The ranking is being updated." if is_updating else "The ranking is up to date."))
    if error := get_tab_state().error:
        st.error(escape_markdown(error))


def _select_candidate(review: ClassReview, order: Order) -> Candidate | None:
    candidates, key = get_tab_state().candidates, (review.label, order)
    if key not in candidates or review.is_labelled(candidates[key]):
        if not (queue := review.list_queue(order, limit=1)):
            return None
        candidates[key] = queue[0]
    return candidates[key]


def _show_preview(review: ClassReview, candidate: Candidate) -> None:
    high_hertz = review.model.classes[review.label].band_hertz[1]
    file_name = format_file_names(review.recordings)[candidate.recording_id]
    with st.container(key="candidate"):
        st.text(f"{file_name}, {candidate.start:.3f} to {candidate.end:.3f} s, score {candidate.score:.2f}")
    chart_area = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        player_area = st.container(key="player")
        speed = st.segmented_control(
            "Speed",
            SPEEDS,
            default=select_speed(high_hertz),
            required=True,
            format_func=lambda speed: f"1/{1 / speed:g}" if speed < 1 else f"{speed:g}",
            key=f"speed {review.label}",
            help="Slowing lowers the pitch too, which makes ultrasound audible.",
        )
        context = st.segmented_control("Context", list(CONTEXT_SCALES), default="Normal", required=True)
    recording = review.recordings[candidate.recording_id]
    preview = render_preview(recording, candidate, high_hertz, speed, CONTEXT_SCALES[context])
    with chart_area:
        show_chart(plot_spectrogram(preview, candidate))
    player_area.audio(preview.wav, autoplay=True)


def _show_buttons(session: ReviewSession, review: ClassReview, candidate: Candidate | None, order: Order) -> None:
    # Each key names its candidate, so a late key press can't apply to one that the user has not seen.
    for verdict, icon in VERDICT_ICONS.items():
        st.button(
            verdict.title(),
            key=f"{verdict} {candidate and candidate.key}",
            on_click=_save_verdict,
            args=(session, candidate, verdict),
            disabled=candidate is None,
            icon=f":material/{icon}:",
            shortcut=verdict[0],
        )
    is_replayed = st.button("Play", disabled=candidate is None, icon=":material/play_arrow:", shortcut="P")
    last = review.records[-1] if review.records else None
    st.button(
        "Undo",
        key=f"undo {last and last.candidate.key}",
        on_click=undo_verdict,
        args=(session, last and last.candidate, order),
        disabled=last is None,
        icon=":material/undo:",
        shortcut="Z",
    )
    if is_replayed:
        run_script(PLAY_SCRIPT)


def _save_verdict(session: ReviewSession, candidate: Candidate, verdict: Verdict) -> None:
    with record_edit_error():
        session.save_verdict(candidate, verdict)
