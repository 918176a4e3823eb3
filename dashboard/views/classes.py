"""The Classes page: per-class scores, playable support clips and errors, and the confusion matrix."""

import math

import pandas as pd
import streamlit as st
from scipy.special import expit

from dashboard.audio_preview import AudioPreview, describe_playback, read_plan, render_clip_previews
from dashboard.charts.classes import plot_class_scores, plot_confusion_matrix, stack_confusion_matrix
from dashboard.components import open_section, show_caption, show_chance_note, show_clips, show_downloadable_chart
from dashboard.downloads import Provenance
from dashboard.labels import HELP_TEXTS
from dashboard.loading import cache_by_run, load_summary
from dashboard.selection import select_cell, select_metric, select_option
from dashboard.tables import (
    estimate_class_scores,
    has_tagger_scores,
    is_tagger_only,
    locate_clips,
    select_distinct_errors,
    select_rows,
)
from dashboard.views.exclusions import show_exclusions
from dashboard.views.tagger import select_tagger_size, show_tagger_classes
from fsl.analysis.hypothesis_tests import read_confusion_matrix
from fsl.config.annotated import FIRST_N
from fsl.config.method_registry import BASE_METHODS
from fsl.evaluation.metrics import add_metrics
from fsl.mixing.distractors import DISTRACTOR_LABEL
from fsl.mixing.plan import Plan, build_split_filters
from fsl.runs import Run
from fsl.store import schemas
from fsl.store.schemas import CellKey

MAX_SUPPORT_CLIPS = 30
MAX_MATRIX_CLASSES = 80
GROUP_TITLES = {"support": "Support clips", "miss": "Worst misses", "false_alarm": "Worst false alarms"}


def show_page(run: Run, provenance: Provenance) -> None:
    """Show the page for `run`. Its downloads extend `provenance` with their filters."""
    st.title("Which classes fail, and how does that sound?", anchor=False)
    if is_tagger_only(run):
        show_tagger_classes(run, select_tagger_size(run), provenance)
        return
    cell = select_cell(load_summary(run), "encoder", "method", "n_support", "support", "protocol")
    metric = select_metric()
    cell_provenance = provenance.add_filters(**cell)
    with open_section():
        _show_class_scores(run, cell, metric, cell_provenance.add_filters(metric=metric))
    show_exclusions(run)
    label = None
    with open_section("Listen"):
        label, clips = _select_clips(run, cell)
        _show_clip_groups(run, clips, cell["n_support"])
    with open_section("Confusion", help_text=HELP_TEXTS["confusion"]):
        _show_confusion_matrix(run, cell, label, cell_provenance)
    if has_tagger_scores(run):
        show_tagger_classes(run, cell["n_support"], provenance)


@cache_by_run
def _load_class_scores(run: Run, cell: CellKey, metric: str) -> pd.DataFrame:
    counts = add_metrics(run.read_table(schemas.COUNTS, filters=schemas.build_filters(**cell, stratum="all")))
    return estimate_class_scores(counts, metric)


def _show_class_scores(run: Run, cell: CellKey, metric: str, provenance: Provenance) -> None:
    scores = _load_class_scores(run, cell, metric)
    for column, class_group in zip(st.columns(2, gap="large"), ("novel", "base"), strict=True):
        with column, open_section(f"{class_group.capitalize()} classes", help_text=HELP_TEXTS["classes"]):
            if len(rows := select_rows(scores, classes=class_group)):
                chart = plot_class_scores(rows, metric=metric)
                show_downloadable_chart(chart, rows, f"{class_group} classes", provenance, scrollable=True)
    show_caption("A line is the 95% interval of a class's mean over episodes.")
    show_chance_note(metric)


def _select_clips(run: Run, cell: CellKey) -> tuple[str, pd.DataFrame]:
    """Show the class and episode filters. Return the class, and its clips, whose `group` is in `GROUP_TITLES`."""
    classes = run.record["classes"]
    errors = run.read_table(schemas.ERRORS, filters=schemas.build_filters(**cell))
    novel_labels = [] if cell["method"] in BASE_METHODS.values() else classes["novel-test"]
    base_labels = sorted(set(classes["base"]).intersection(errors.label.unique()))
    left, right = st.columns(2)
    scored_labels = set(_load_class_scores(run, cell, "f_measure").label)
    label = select_option(
        "class",
        [*novel_labels, *base_labels],
        default=next((label for label in novel_labels if label in scored_labels), None),
        format_option=lambda option: option if option in novel_labels else f"{option} (base)",
        container=left,
    )
    if label in novel_labels and label not in scored_labels:
        show_caption(f"{label} has too few annotations for this support set, so it is not scored.")
    errors = select_rows(errors, label=label)
    if label in novel_labels:
        episode_count = 1 if cell["protocol"] == FIRST_N else run.experiment.evaluation.episodes
        episodes = list(range(min(episode_count, schemas.ERROR_EPISODE_COUNT)))
    else:
        episodes = sorted({0, *errors.episode})
    episode = select_option("episode", episodes, container=right)
    errors = select_distinct_errors(select_rows(errors, episode=episode), _load_test_plan(run).clips)
    clips = errors.rename(columns={"error": "group"})
    if label in novel_labels:
        filters = schemas.build_filters(
            protocol=cell["protocol"], support=cell["support"], episode=episode, label=label
        )
        filters.append(("rank", "<", min(cell["n_support"], MAX_SUPPORT_CLIPS)))
        support_clips = run.read_table(schemas.SUPPORT, filters=filters).sort_values("rank")
        clips = pd.concat([support_clips.assign(group="support"), clips])
    return label, clips


def _show_clip_groups(run: Run, clips: pd.DataFrame, support_size: int) -> None:
    is_support = clips.group == "support"
    previews: dict[int, AudioPreview] = {}
    with open_section():
        # The support clips are cached separately, because they are the same for every method.
        for _, subset in clips.groupby(is_support):
            previews |= _load_previews(run, subset.clip_id.tolist())
    descriptions = _describe_clips(run, clips.clip_id.tolist())
    for group, title in GROUP_TITLES.items():
        if group == "support" and not is_support.any():
            continue
        st.markdown(f"**{title}**", help=HELP_TEXTS["n_support" if group == "support" else group])
        cards = [
            (previews.get(clip.clip_id), [*_format_score(clip.logit), *descriptions[clip.clip_id]])
            for clip in select_rows(clips, group=group).itertuples()
        ]
        if cards:
            show_clips(cards)
        else:
            show_caption("None in this episode.")
    if is_support.any() and support_size > MAX_SUPPORT_CLIPS:
        show_caption(f"The first {MAX_SUPPORT_CLIPS} of the {support_size} support clips are shown.")
    show_caption(f"Spectrograms have a logarithmic frequency axis. {describe_playback(run, previews.values())}")


@cache_by_run
def _load_test_plan(run: Run) -> Plan:
    """Return the plan of both test splits, and of the validation split whose ids lie between them."""
    return read_plan(run, build_split_filters("soundscape_id", "base-test", "novel-test"))


@cache_by_run
def _load_test_contents(run: Run) -> pd.DataFrame:
    return run.read_table(schemas.CONTENTS, filters=build_split_filters("clip_id", "base-test", "novel-test"))


@cache_by_run
def _load_previews(run: Run, clip_ids: list[int]) -> dict[int, AudioPreview]:
    return render_clip_previews(run, _load_test_plan(run).select_clips(clip_ids))


def _describe_clips(run: Run, clip_ids: list[int]) -> dict[int, list[str]]:
    """Return caption lines for each clip: its events, and its position in a real recording or else its id."""
    contents = _load_test_contents(run)
    events_by_clip: dict[int, list[str]] = {}
    for event in contents[contents.clip_id.isin(clip_ids) & (contents.label != "")].itertuples():
        details = [f"{event.snr:z.0f} dB"] if pd.notna(event.snr) else []
        if not event.labelled and event.label != DISTRACTOR_LABEL:
            details.append("brief")
        description = f"{event.label} ({', '.join(details)})" if details else event.label
        events_by_clip.setdefault(event.clip_id, []).append(description)
    if run.experiment.source.kind == "annotated":
        excerpts = locate_clips(run, _load_test_plan(run).select_clips(clip_ids))
        locations = {row.clip_id: f"{row.path} at {row.source_time:.2f} s" for row in excerpts.itertuples()}
        default_text = "no annotation"
    else:
        locations, default_text = {clip_id: f"Clip {clip_id}" for clip_id in clip_ids}, "background only"
    return {
        clip_id: [", ".join(events_by_clip.get(clip_id, [default_text])), locations[clip_id]] for clip_id in clip_ids
    }


def _format_score(logit: float) -> list[str]:
    return [] if pd.isna(logit) else [f"Score {expit(logit):.2f}"]


def _show_confusion_matrix(run: Run, cell: CellKey, label: str | None, provenance: Provenance) -> None:
    matrix = displayed_matrix = read_confusion_matrix(run, cell)
    if len(matrix) > MAX_MATRIX_CLASSES:
        label = label or matrix.index[-1]
        mutual_confusion = matrix[label] + matrix.loc[label]
        mutual_confusion[label] = math.inf
        is_displayed = matrix.index.isin(mutual_confusion.nlargest(MAX_MATRIX_CLASSES).index)
        displayed_matrix = matrix.loc[is_displayed, is_displayed]
        show_caption(f"The {MAX_MATRIX_CLASSES} classes most confused with {label}. The CSV has them all.")
    base_class_count = int(displayed_matrix.index.isin(run.record["classes"]["base"]).sum())
    chart = plot_confusion_matrix(displayed_matrix, base_class_count=base_class_count)
    show_downloadable_chart(chart, stack_confusion_matrix(matrix), "confusion", provenance)
    show_caption("Base classes come before the orange lines, and novel ones after.")
