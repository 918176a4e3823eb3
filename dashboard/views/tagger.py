"""The sections about the method `tagger`, which three pages show."""

from dataclasses import replace

import streamlit as st

from dashboard.charts.classes import plot_class_scores
from dashboard.charts.lines import plot_tagger_scores
from dashboard.components import open_section, show_caption, show_chance_note, show_downloadable_chart, show_table
from dashboard.downloads import Provenance
from dashboard.labels import ALL_METRIC_NAMES, HELP_TEXTS
from dashboard.loading import cache_by_run
from dashboard.selection import select_option
from dashboard.tables import estimate_class_scores, list_tagger_exclusions, select_rows
from fsl.analysis.score_notes import describe_tagger_origin
from fsl.analysis.tagger_results import MAIN_METRICS, advise_tagger, build_class_table, build_tagger_table
from fsl.config.method_registry import format_method_name
from fsl.config.tagger import TAGGER, TAGGER_METRICS
from fsl.runs import Run

TITLE = f"Teach and tag: {format_method_name(TAGGER)}"

load_tagger_origin = cache_by_run(describe_tagger_origin)


def select_tagger_size(run: Run) -> int:
    """Show the support size filter of a run that has no clip scores, and return its value."""
    return select_option("n_support", sorted(map(int, set(run.tagger_counts.n_support))))


def show_tagger_advice(run: Run, support_size: int) -> None:
    """Show what to expect of `teach` and `tag` with `support_size` recordings."""
    with open_section(TITLE, help_text=HELP_TEXTS["tagger"]):
        if advice := advise_tagger(run, support_size):
            show_caption(" ".join(advice.sentences))


def show_tagger_scores(run: Run, provenance: Provenance) -> None:
    """Show file F and event F by support size, and a table of every metric."""
    provenance, summary = _extend_provenance(run, provenance), select_rows(run.summary, method=TAGGER)
    with open_section(TITLE, help_text=HELP_TEXTS["tagger"]):
        for column, metric in zip(st.columns(2, gap="large"), MAIN_METRICS, strict=True):
            with column:
                points = select_rows(summary, metric=metric)
                chart = plot_tagger_scores(points, metric=metric)
                show_downloadable_chart(chart, points, f"{TAGGER_METRICS[metric]} by size", provenance)
        caption, table = build_tagger_table(summary)
        show_caption(caption)
        show_table(table, "tagger scores", provenance)
        for message in list_tagger_exclusions(run):
            show_caption(message)


def show_tagger_classes(run: Run, support_size: int, provenance: Provenance) -> None:
    """Show each class's file F and event F at `support_size`, and a table of its metrics at every size."""
    provenance = _extend_provenance(run, provenance)
    with open_section(TITLE, help_text=HELP_TEXTS["tagger"]):
        counts = select_rows(run.tagger_counts, n_support=support_size)
        for column, metric, positive_column in zip(
            st.columns(2, gap="large"), MAIN_METRICS, ("annotated_file_count", "annotation_count"), strict=True
        ):
            rows = estimate_class_scores(counts.assign(classes="novel", positives=counts[positive_column]), metric)
            if len(rows):
                with column:
                    show_downloadable_chart(
                        plot_class_scores(rows, metric=metric),
                        rows,
                        f"{ALL_METRIC_NAMES[metric]} by class",
                        provenance.add_filters(n_support=support_size),
                        scrollable=True,
                    )
        show_caption(f"At n = {support_size}. A line is the 95% interval of a class's mean over episodes.")
        show_chance_note(MAIN_METRICS[0])
        for message in list_tagger_exclusions(run):
            show_caption(message)
        names = {"n_support": "n", "label": "class", "chance_level": "file chance", **TAGGER_METRICS}
        show_table(build_class_table(run).rename(columns=names), "tagger scores by class", provenance)


def _extend_provenance(run: Run, provenance: Provenance) -> Provenance:
    return replace(provenance, origin=load_tagger_origin(run)).add_filters(method=TAGGER)
