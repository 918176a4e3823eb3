"""The Data page: the source files that were used or excluded, the clip distributions, and a soundscape viewer."""

import pandas as pd
import streamlit as st

from dashboard.audio_preview import describe_playback, read_plan, render_soundscape_preview
from dashboard.charts.data import plot_clips_by_class, plot_histogram, plot_spectrogram, plot_timeline
from dashboard.components import open_section, show_caption, show_chart, show_downloadable_chart, show_table
from dashboard.downloads import Provenance
from dashboard.labels import HELP_TEXTS, NO_SNR_NOTE
from dashboard.loading import cache_by_run
from dashboard.selection import select_number, select_option
from dashboard.tables import locate_clips
from fsl.core.splits import SPLITS
from fsl.mixing.plan import Plan, build_split_filters
from fsl.runs import Run
from fsl.store import schemas


def show_page(run: Run, provenance: Provenance) -> None:
    """Show the page for `run`. Its downloads extend `provenance` with their filters."""
    st.title("What was it tested on?", anchor=False)
    split = select_option("split", _list_splits(run), default="novel-test")
    left, right = st.columns([2, 3], gap="large")
    with left, open_section("Source files", help_text=HELP_TEXTS["filter"]):
        _show_source_counts(run, provenance)
    with right, open_section("Excluded files"):
        if len(excluded_files := run.read_table(schemas.LEFT_OUT)):
            show_table(excluded_files.set_axis(["File", "Class", "Reason"], axis=1), "excluded files", provenance)
        else:
            show_caption("None.")
    with open_section():
        _show_distributions(run, split, provenance.add_filters(split=split))
    with open_section():
        unit = "clip" if run.experiment.source.kind == "annotated" else "soundscape"
        with open_section(f"A {unit} of {split}", help_text=HELP_TEXTS[unit]):
            _show_soundscape(run, split, unit, provenance.add_filters(split=split))


@cache_by_run
def _list_splits(run: Run) -> list[str]:
    """Return the splits that have soundscapes. They come from a table, so that a damaged record is tolerated."""
    present_splits = set(run.read_table(schemas.SOUNDSCAPES, columns=["split"]).split)
    return [name for name in SPLITS if name in present_splits]


def _show_source_counts(run: Run, provenance: Provenance) -> None:
    sources = run.record["sources"]
    counts = sources["filter"] | {"listed": sources["listed"], "excluded": sources["left_out"], "used": sources["used"]}
    show_table(pd.DataFrame(counts.items(), columns=["Step", "Count"]), "source files", provenance)
    for notice in sources.get("notices", []):
        show_caption(notice)
    if missing_counts := sources["missing_by_class"]:
        with st.expander(f"{sum(missing_counts.values()):,} listed clips were not in the source directory"):
            show_table(pd.DataFrame(missing_counts.items(), columns=["Class", "Missing"]), "missing clips", provenance)


@cache_by_run
def _load_distributions(run: Run, split: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the split's clip counts by class, its clip counts by polyphony, and its label counts by SNR."""
    split_filters = build_split_filters("clip_id", split)
    clips = run.read_table(schemas.CLIPS, columns=["polyphony"], filters=split_filters)
    labels = run.read_table(
        schemas.CONTENTS, columns=["label", "snr"], filters=[*split_filters, ("labelled", "==", True)]
    )
    class_counts = labels.label.value_counts().rename("clips").reset_index()
    return class_counts, _count_levels(clips.polyphony), _count_levels(labels.snr.dropna().round().astype(int))


def _count_levels(levels: pd.Series) -> pd.DataFrame:
    return levels.value_counts().sort_index().rename_axis("level").reset_index()


def _show_distributions(run: Run, split: str, provenance: Provenance) -> None:
    class_counts, polyphony_counts, snr_counts = _load_distributions(run, split)
    with open_section(f"Classes in {split}", help_text=HELP_TEXTS["split"]):
        chart = plot_clips_by_class(class_counts)
        show_downloadable_chart(chart, class_counts, "clips by class", provenance, scrollable=True)
    left, right = st.columns(2, gap="large")
    with left, open_section("Polyphony", help_text=HELP_TEXTS["polyphony"]):
        chart = plot_histogram(polyphony_counts, x_title="Labels in the clip", y_title="Clips")
        show_downloadable_chart(chart, polyphony_counts, "polyphony", provenance)
    with right, open_section("SNR", help_text=HELP_TEXTS["snr"]):
        if snr_counts.empty:
            st.info(NO_SNR_NOTE)
        else:
            chart = plot_histogram(snr_counts, x_title="SNR (dB)", y_title="Labels")
            show_downloadable_chart(chart, snr_counts, "snr", provenance)


@cache_by_run
def _load_soundscape_ids(run: Run, split: str) -> pd.Series:
    split_filters = build_split_filters("soundscape_id", split)
    return run.read_table(schemas.SOUNDSCAPES, columns=["soundscape_id"], filters=split_filters).soundscape_id


def _show_soundscape(run: Run, split: str, unit: str, provenance: Provenance) -> None:
    """Show the viewer. `unit` is `clip` for annotated recordings, where each clip is a soundscape."""
    soundscape_ids = _load_soundscape_ids(run, split)
    left, right = st.columns(2, vertical_alignment="bottom")
    soundscape_number = select_number(unit, len(soundscape_ids), container=left)
    soundscape_id = int(soundscape_ids.iloc[soundscape_number - 1])
    plan = read_plan(run, schemas.build_filters(soundscape_id=soundscape_id))
    previews = []
    with open_section():
        previews.append(preview := render_soundscape_preview(run, plan))
        right.audio(preview.wav)
        show_chart(plot_spectrogram(preview.png, seconds=preview.seconds, frequency_range=preview.frequency_range))
    if unit == "clip":
        name, events = _read_clip_annotations(run, plan)
    else:
        name, events = f"Soundscape {soundscape_id}", _list_mixed_events(plan)
    if events.empty:
        show_caption(f"This {unit} has no event.")
    else:
        chart = plot_timeline(events, seconds=float(plan.soundscapes.seconds.iloc[0]))
        show_downloadable_chart(chart, events, "events", provenance.add_filters(soundscape_id=soundscape_id))
    show_caption(f"{name}, one of {len(soundscape_ids):,}. {describe_playback(run, previews)}")


def _list_mixed_events(plan: Plan) -> pd.DataFrame:
    events = plan.events
    events = events.assign(start=events.onset, end=events.onset + events.source_seconds * events.stretch)
    return events.sort_values("start")[["label", "start", "end", "snr", "semitones", "stretch"]]


def _read_clip_annotations(run: Run, plan: Plan) -> tuple[str, pd.DataFrame]:
    """Return the location of the only clip in `plan`, and the annotations that overlap it, timed from its start."""
    clip = locate_clips(run, plan).iloc[0]
    annotations = run.annotations
    rows = annotations.assign(start=annotations.start - clip.source_time, end=annotations.end - clip.source_time)
    rows = rows[(rows.path == clip.path) & (rows.end > 0) & (rows.start < clip.seconds)]
    return f"{clip.path} at {clip.source_time:.2f} s", rows[["label", "start", "end", "snr"]]
