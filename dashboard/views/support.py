"""The Support sets page: the advice, and scores by test polyphony and SNR."""

import pandas as pd
import streamlit as st

from dashboard.components import open_section, show_caption, show_chance_note, show_table
from dashboard.downloads import Provenance
from dashboard.labels import INTERVALS, SUPPORT_NAMES
from dashboard.loading import cache_by_run, load_summary
from dashboard.selection import select_cell, select_metric, select_option
from dashboard.tables import build_advice, has_tagger_scores, is_tagger_only, select_rows
from dashboard.views.exclusions import show_exclusions
from dashboard.views.strata import show_stratum_charts
from dashboard.views.tagger import select_tagger_size, show_tagger_advice
from fsl.analysis.score_notes import list_advice_caveats
from fsl.config.method_registry import format_method_name
from fsl.files.markup import escape_markdown
from fsl.runs import Run

load_advice = cache_by_run(build_advice)


def show_page(run: Run, provenance: Provenance) -> None:
    """Show the page for `run`. Its downloads extend `provenance` with their filters."""
    st.title("Which support set should I use?", anchor=False)
    if is_tagger_only(run):
        show_tagger_advice(run, select_tagger_size(run))
        st.info("Only the methods that score clips compare support sets. The other pages have the tagger's scores.")
        return
    novel_rows = select_rows(load_summary(run), classes="novel")
    if novel_rows.empty:
        st.info("This run trained only a base classifier, so it has no support sets to compare.")
        return
    cell = select_cell(novel_rows, "encoder", "method", "n_support", "protocol")
    metric = select_metric()
    interval = select_option("interval", list(INTERVALS), format_option=lambda key: INTERVALS[key].name)
    filters = {key: value for key, value in cell.items() if key != "support"} | {"metric": metric}
    rows = select_rows(novel_rows, **filters)
    if has_tagger_scores(run):
        show_tagger_advice(run, cell["n_support"])
    # The advice is slower to compute than the charts below it, so its container is filled last.
    advice_container = st.container()
    chart_provenance = provenance.add_filters(**filters, interval=interval)
    show_stratum_charts(run, rows, chart_provenance, series="support", metric=metric, interval=interval)
    show_caption(
        f"{format_method_name(cell['method'])} on {cell['encoder']}. {_format_ranking(rows)} "
        f"Means are over up to {rows.n_classes.max()} novel classes, and bars are 95% intervals over "
        f"{INTERVALS[interval].name}. Lines can differ even where their bars overlap."
    )
    show_chance_note(metric)
    show_exclusions(run)
    with advice_container, open_section("Advice"):
        _show_advice(run, cell["protocol"], cell["n_support"], provenance)


def _show_advice(run: Run, protocol: str, support_size: int, provenance: Provenance) -> None:
    advice = load_advice(run, protocol, support_size)
    caveats = list_advice_caveats(run)
    if advice.table.empty:
        st.info(escape_markdown(" ".join([*advice.sentences, *caveats])))
        return
    provenance = provenance.add_filters(protocol=protocol, n_support=support_size)
    show_table(advice.table, "advice", provenance, scrollable=False)
    # The table has the content of the first sentence. The others qualify it.
    st.caption("\n".join(f"- {escape_markdown(sentence)}" for sentence in [*advice.sentences[1:], *caveats]))


def _format_ranking(rows: pd.DataFrame) -> str:
    overall_rows = select_rows(rows, stratum="all").sort_values("mean", ascending=False)
    scores = [f"{SUPPORT_NAMES[row.support]} {row.mean:.2f}" for row in overall_rows.itertuples()]
    if overall_rows.chance_level.notna().any():
        scores.append(f"chance level {overall_rows.chance_level.max():.2f}")
    return f"Overall: {'; '.join(scores)}."
