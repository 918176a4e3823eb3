"""What the labels show so far: precision, the threshold, the detections, and the labels themselves."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import streamlit as st

from dashboard.components import open_section, show_caption, show_chart, show_downloadable_chart
from dashboard.downloads import Provenance, format_file_name
from dashboard.review.candidate_view import record_edit_error, undo_verdict
from dashboard.review.charts import plot_counts_by_file, plot_counts_by_time, plot_scores
from fsl.files.annotation_record import Annotation
from fsl.files.raven_tables import format_raven_table
from fsl.tagging.review.class_review import ClassReview, Order
from fsl.tagging.review.counts import count_by_file, count_by_time, format_file_names
from fsl.tagging.review.export import format_annotation_csv, list_annotations
from fsl.tagging.review.records import Verdict
from fsl.tagging.review.session import ReviewSession

MAX_PLOTTED_FILES = 100
PRECISION_HELP = (
    "The fraction of true labels among the true and false ones whose score reached the threshold when they were "
    "proposed. The most informative candidates are the hardest, so they understate the precision of all detections. "
    "To estimate that, review in the order “Random detections”."
)


def show_results(session: ReviewSession, review: ClassReview, order: Order) -> None:
    """Show every section below the candidate."""
    detections = review.list_detections()
    filters = {"model": session.model_path.name, "label": review.label, "threshold": review.threshold}
    provenance = Provenance(filters=filters)
    _show_metrics(review, detections)
    threshold_column, time_column = st.columns(2, gap="medium")
    with threshold_column, open_section("Threshold"):
        _show_threshold(session, review)
    with time_column, open_section("Detections over time"):
        counts = count_by_time(detections, review.recordings)
        show_downloadable_chart(plot_counts_by_time(counts), counts, "Detections over time", provenance)
    label_column, file_column = st.columns(2, gap="medium")
    with label_column, open_section("Labels"):
        _show_labels(session, review, order)
    with file_column, open_section("Detections by file"):
        counts = count_by_file(detections, review.recordings)
        if len(counts) > MAX_PLOTTED_FILES:
            show_caption(f"The {MAX_PLOTTED_FILES} files with most detections. The CSV has all {len(counts):,}.")
        chart = plot_counts_by_file(counts.head(MAX_PLOTTED_FILES))
        show_downloadable_chart(chart, counts, "Detections by file", provenance, scrollable=True)
    with open_section("Export"):
        _show_exports(session, review)


def _show_metrics(review: ClassReview, detections: pd.DataFrame) -> None:
    counts, precision = review.verdicts.verdict.value_counts(), review.compute_precision()
    metrics = [
        ("Labelled", f"{len(review.records):,}", ", ".join(f"{counts.get(item, 0)} {item}" for item in Verdict), None),
        (
            "Precision so far",
            f"{precision.value:.0%}" if precision else "None yet",
            f"{precision.true_count} of {precision.labelled_count}; 95% interval "
            f"{precision.interval[0]:.0%} to {precision.interval[1]:.0%}"
            if precision
            else "No detection is labelled true or false",
            PRECISION_HELP,
        ),
        (
            "Detections",
            f"{len(detections):,}",
            f"in {detections.recording_id.nunique():,} of {len(review.recordings):,} files",
            "Confirmed intervals, and candidates at or above the threshold that are not labelled false.",
        ),
    ]
    with st.container(horizontal=True):
        for title, value, detail, help_text in metrics:
            with st.container(border=True, gap=None, height="stretch"):
                st.metric(title, value, help=help_text)
                show_caption(detail)


def _show_threshold(session: ReviewSession, review: ClassReview) -> None:
    key = f"threshold {review.label}"

    def save_threshold() -> None:
        with record_edit_error():
            session.save_threshold(review.label, round(st.session_state[key], 2))

    # The model is the only state, since another tab can change it.
    st.session_state[key] = review.threshold
    st.slider("The lowest score that `tag` reports", 0.0, 1.0, step=0.01, key=key, on_change=save_threshold)
    show_chart(plot_scores(review.unlabelled.score, review.verdicts, review.threshold))


def _show_labels(session: ReviewSession, review: ClassReview, order: Order) -> None:
    other_count = sum(record.candidate.label == review.label for record in review.model.review_records)
    if other_count := other_count - len(review.records):
        show_caption(f"The model also has {other_count:,} label(s) of this class in other recordings.")
    if not review.records:
        show_caption("None yet. Each label is saved in the model at once.")
        return
    names, records = format_file_names(review.recordings), review.records[::-1]
    rows = review.verdicts.iloc[::-1]
    table = pd.DataFrame(
        {
            "Label": rows.verdict,
            "File": rows.recording_id.map(names),
            "Start (s)": rows.start.round(3),
            "Score": rows.score,
        }
    )
    # A new key clears the selection when the rows change.
    key = f"labels {len(records)} {records[0].candidate.key}"
    selection = st.dataframe(
        table,
        height=290 if len(table) > 7 else "content",
        column_config={"Score": st.column_config.NumberColumn(format="%.2f")},
        hide_index=True,
        key=key,
        on_select="rerun",
        selection_mode="single-row",
    )
    selected = next((records[index].candidate for index in selection["selection"]["rows"]), None)
    st.button(
        "Undo the selected label",
        key=f"undo selected {selected and selected.key}",
        on_click=undo_verdict,
        args=(session, selected, order),
        disabled=selected is None,
        icon=":material/undo:",
    )


def _show_exports(session: ReviewSession, review: ClassReview) -> None:
    confirmed, rejected = (
        list_annotations(review.model, review.recordings, verdict) for verdict in (Verdict.TRUE, Verdict.FALSE)
    )
    show_caption(
        f"Of all classes in these recordings: {len(confirmed):,} confirmed and {len(rejected):,} rejected. "
        "This model has already learned them, and another reads them with teach --spans."
    )
    exports: list[tuple[str, str, str, list[Annotation], Callable[[list[Annotation]], str | bytes]]] = [
        ("Confirmed, as CSV", "confirmed", "csv", confirmed, format_annotation_csv),
        ("Confirmed, for Raven", "confirmed", "selections.txt", confirmed, format_raven_table),
        ("Rejected, as CSV", "rejected", "csv", rejected, format_annotation_csv),
    ]
    provenance = Provenance(filters={"model": session.model_path.name})
    with st.container(horizontal=True):
        for title, name, extension, annotations, format_table in exports:
            st.download_button(
                title,
                partial(format_table, annotations),
                format_file_name(name, provenance, extension),
                "text/csv" if extension == "csv" else "text/plain",
                on_click="ignore",
                disabled=not annotations,
                icon=":material/download:",
            )
