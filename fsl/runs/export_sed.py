"""Writing a sound event detection (SED) data set in the layout and formats of DCASE's task 4."""

from functools import partial
from pathlib import Path

import pandas as pd
import soundfile

from fsl.files.csv_export import FORMULA_START
from fsl.mixing.plan import IDS_PER_SPLIT, Plan
from fsl.mixing.render import RendererSpec, iterate_soundscapes, open_renderer, require_renderer
from fsl.runs import Run
from fsl.runs.export import (
    BYTES_PER_SAMPLE,
    WAV_SUBTYPE,
    ParallelMap,
    check_free_space,
    create_export_directory,
    map_sequentially,
    split_plan,
)
from fsl.runs.export_licenses import write_licenses
from fsl.store import schemas

TIME_DECIMALS = 3
ANNOTATION_COLUMNS = ["filename", "onset", "offset", "event_label"]


def export_sed_plan(run: Run, plan: Plan, destination: Path, *, parallel_map: ParallelMap = map_sequentially) -> None:
    """Write the audio, annotations, durations and licences of `plan`, from `draw_sed_plan`, atomically.

    Args:
        run: The run that supplies the sources and the mix config.
        plan: The soundscapes.
        destination: The output directory, which must be absent or empty.
        parallel_map: Executes the rendering of the plan's parts. The default is sequential.
    """
    renderer_spec = run.make_renderer_spec()
    require_renderer(renderer_spec.mix.renderer)
    with create_export_directory(run, destination) as output_directory:
        byte_count = plan.soundscapes.seconds.sum() * open_renderer(renderer_spec).rate * BYTES_PER_SAMPLE
        check_free_space(output_directory, byte_count, "Lower --count or --duration.")
        _write_metadata(run, plan, output_directory / "metadata")
        write_licenses(run, plan, renderer_spec.root, output_directory)
        for split in plan.soundscapes.split.unique():
            (output_directory / "audio" / split).mkdir(parents=True)
        parallel_map(partial(_write_audio, renderer_spec, output_directory / "audio"), *split_plan(plan))


def merge_overlapping_events(events: pd.DataFrame) -> pd.DataFrame:
    """Return the `ANNOTATION_COLUMNS` of `events`, with one row for a file's overlapping events of one class.

    A class is either active or not at any time, and psds_eval rejects annotations that overlap.
    """
    keys = ["filename", "event_label"]
    events = events.sort_values([*keys, "onset"], ignore_index=True)
    previous_offsets = events.assign(offset=events.groupby(keys).offset.cummax()).groupby(keys).offset.shift()
    merged = events.groupby((~(events.onset <= previous_offsets)).cumsum()).agg(
        {"filename": "first", "onset": "min", "offset": "max", "event_label": "first"}
    )
    return merged.sort_values(ANNOTATION_COLUMNS, ignore_index=True)


def _format_file_name(split: str, soundscape_id: int) -> str:
    return f"{split}_{soundscape_id % IDS_PER_SPLIT:06d}.wav"


def _write_audio(renderer_spec: RendererSpec, audio_directory: Path, plan: Plan) -> None:
    renderer = open_renderer(renderer_spec)
    for soundscape, events in iterate_soundscapes(plan):
        path = audio_directory / soundscape.split / _format_file_name(soundscape.split, soundscape.soundscape_id)
        soundfile.write(path, renderer.render_soundscape(soundscape, events), renderer.rate, WAV_SUBTYPE)


def _write_metadata(run: Run, plan: Plan, directory: Path) -> None:
    directory.mkdir()
    files = plan.soundscapes[["soundscape_id", "split"]].assign(duration=plan.soundscapes.seconds)
    files["filename"] = list(map(_format_file_name, files.split, files.soundscape_id, strict=True))
    catalog = run.read_table(schemas.CATALOG, columns=["source_id", "label", "path", "recording"]).drop_duplicates()
    classes = [label for labels in run.record["classes"].values() for label in labels]
    events = plan.events[plan.events.label.isin(classes)].merge(files).merge(catalog)
    events = events.assign(offset=events.onset + events.source_seconds * events.stretch)
    events = events.round({"onset": TIME_DECIMALS, "offset": TIME_DECIMALS})
    events = events.rename(columns={"label": "event_label", "path": "source"})
    _write_tsv(events[[*ANNOTATION_COLUMNS, "split", "snr", "source", "recording"]], directory / "events.tsv")
    for split, split_files in files.groupby("split"):
        _write_tsv(merge_overlapping_events(events[events.split == split]), directory / f"{split}.tsv")
        _write_tsv(split_files[["filename", "duration"]], directory / f"{split}_durations.tsv")


def _write_tsv(table: pd.DataFrame, path: Path) -> None:
    escaped_columns = {
        name: table[name].str.replace(FORMULA_START, "'", regex=True) for name in table.select_dtypes("str").columns
    }
    table.assign(**escaped_columns).to_csv(path, sep="\t", index=False, lineterminator="\n")
