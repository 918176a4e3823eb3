"""Exporting a run's soundscapes and clips as files for Scaper and other tools."""

import math
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import soundfile

from fsl.core.progress import format_byte_count
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.atomic import create_directory_atomically
from fsl.files.csv_export import format_csv
from fsl.mixing.jams import BACKGROUND_LABEL
from fsl.mixing.jams_export import export_jams
from fsl.mixing.noise import GENERATED_NOISE_ID, write_noise
from fsl.mixing.plan import Plan
from fsl.mixing.render import (
    RendererSpec,
    iterate_soundscapes,
    open_layers,
    open_renderer,
    require_renderer,
    slice_clip,
)
from fsl.runs import Run
from fsl.runs.export_licenses import write_licenses
from fsl.sources.listing import BACKGROUND
from fsl.store import schemas

EXPORT_KINDS = ("soundscapes", "clips", "jams")
AUDIO_KINDS = frozenset({"soundscapes", "clips"})
FOREGROUND_DIRECTORY, BACKGROUND_DIRECTORY = "foreground", "background"
# Mixtures are quiet, so 16-bit quantization noise would be audible.
WAV_SUBTYPE, BYTES_PER_SAMPLE = "PCM_24", 3
SOUNDSCAPES_PER_PART = 50
MAX_STEM_LENGTH = 50
EVENT_COLUMNS = [
    *("file", "split", "onset", "offset", "label", "snr", "semitones", "stretch"),
    *("source", "recording", "source_start", "source_end"),
]
CLIP_COLUMNS = ["file", "split", "soundscape_id", "start", "polyphony", "label", "snr", "recording", "clip_id"]
CLIP_INDEX_COLUMNS = ["clip_id", "file", "split", "is_query"]
TEST_SPLITS = ("base-test", "novel-test")

# Calls a function on each part of a plan, in any order or process. The third argument is the number of parts.
ParallelMap = Callable[[Callable[[Plan], None], Iterable[Plan], int], None]
# Writes further files to the directory of an export.
type ExportWriter = Callable[[Path], None]


def map_sequentially(write_part: Callable[[Plan], None], parts: Iterable[Plan], part_count: int) -> None:
    """A `ParallelMap` that runs in this process."""
    for part in parts:
        write_part(part)


def select_plan(run: Run, *, splits: Sequence[str] = (), ids: Sequence[int] = (), limit: int | None = None) -> Plan:
    """Return a subset of the plan of `run`.

    Args:
        run: The run.
        splits: The splits to include. The default is all.
        ids: The soundscape ids to include, which must be in `splits`. The default is all.
        limit: The maximum number of soundscapes from each split.
    """
    plan = Plan(run.soundscapes, run.events, run.clips)
    soundscapes = plan.soundscapes
    if absent_splits := sorted(set(splits) - set(soundscapes.split)):
        raise ShotcallerError(f"The run {run.id} has no {absent_splits[0]} split. Remove it from --split.")
    if splits:
        soundscapes = soundscapes[soundscapes.split.isin(splits)]
    if unknown_ids := sorted(set(ids) - set(soundscapes.soundscape_id)):
        raise ShotcallerError(
            f"The selected splits have no soundscape {format_truncated_list(unknown_ids)}. See soundscapes.parquet."
        )
    if ids:
        soundscapes = soundscapes[soundscapes.soundscape_id.isin(ids)]
    if limit:
        soundscapes = soundscapes.groupby("split").head(limit)
    return plan.select_soundscapes(soundscapes.soundscape_id)


def mark_query_clips(clips: pd.DataFrame) -> pd.Series[bool]:
    """Return whether each row of the table `clips` is a test query, which methods score."""
    return clips.split.isin(TEST_SPLITS) & (clips.use != "support")


@contextmanager
def create_export_directory(run: Run, destination: Path) -> Iterator[Path]:
    """Yield a directory with the cautions of `run`. If the block succeeds, it becomes `destination`."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise ShotcallerError(f"The destination {destination} exists already. Pass a new or empty directory.")
    with create_directory_atomically(destination) as output_directory:
        if run.cautions:
            (output_directory / "CAUTION.txt").write_text("\n".join(run.cautions) + "\n")
        yield output_directory


def split_plan(plan: Plan) -> tuple[Iterator[Plan], int]:
    """Return the parts of `plan` for a `ParallelMap`, and their number."""
    soundscape_ids = plan.soundscapes.soundscape_id.to_numpy()
    part_count = math.ceil(len(soundscape_ids) / SOUNDSCAPES_PER_PART)
    return map(plan.select_soundscapes, np.array_split(soundscape_ids, part_count)), part_count


def export_plan(
    run: Run,
    plan: Plan,
    destination: Path,
    *,
    kinds: Collection[str] = EXPORT_KINDS,
    parallel_map: ParallelMap = map_sequentially,
    writers: Sequence[ExportWriter] = (),
) -> None:
    """Write the files and label tables of `plan` to a directory, atomically.

    Args:
        run: The run that supplies the sources and the mix config.
        plan: The run's plan, or a subset from `select_plan`.
        destination: The output directory, which must be absent or empty.
        kinds: Which of `EXPORT_KINDS` to write. A run of unmixed clips has only `clips`.
        parallel_map: Executes the writing of the plan's parts. The default is sequential.
        writers: Each adds its files to the export, before any audio is rendered.
    """
    renderer_spec = run.make_renderer_spec()
    if kinds and (renderer_spec.mix.unmixed or run.experiment.source.kind == "annotated"):
        kinds = {"clips"} & set(kinds)
        if not kinds:
            raise ShotcallerError(
                f"The clips of the run {run.id} are unmixed, so it has no soundscapes or JAMS. Use --only clips."
            )
    if audio_kinds := AUDIO_KINDS.intersection(kinds):
        require_renderer(renderer_spec.mix.renderer)
    with create_export_directory(run, destination) as output_directory:
        audio_seconds = sum(getattr(plan, kind).seconds.sum() for kind in audio_kinds)
        check_free_space(output_directory, audio_seconds * renderer_spec.sample_rate * BYTES_PER_SAMPLE)
        source_paths = _copy_sources(run, renderer_spec, plan, output_directory) if "jams" in kinds else {}
        _write_tables(run, plan, output_directory)
        for write_files in writers:
            write_files(output_directory)
        if kinds:
            write_licenses(run, plan, renderer_spec.root, output_directory)
            export_spec = _ExportSpec(renderer_spec, output_directory, frozenset(kinds), source_paths)
            parallel_map(partial(_write_part, export_spec), *split_plan(plan))


def check_free_space(directory: Path, required_bytes: float, advice: str = "Use --split, --limit or --only.") -> None:
    """Raise an error that ends with `advice` unless the file system of `directory` has `required_bytes` free."""
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise ShotcallerError(
            f"This export needs {format_byte_count(required_bytes)}, and {format_byte_count(free_bytes)} is free. "
            f"{advice}"
        )


@dataclass(frozen=True)
class _ExportSpec:
    """The picklable arguments that all parts of an export share."""

    renderer_spec: RendererSpec
    output_directory: Path
    kinds: frozenset[str]
    # By source id, relative to `output_directory`.
    source_paths: dict[int, str]

    def prepare_path(self, relative_path: str) -> Path:
        """Return `relative_path` under `output_directory`, after creating its parent directories."""
        path = self.output_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _write_part(spec: _ExportSpec, plan: Plan) -> None:
    rate, clips_by_soundscape = spec.renderer_spec.sample_rate, plan.clips.groupby("soundscape_id")
    for soundscape, events in iterate_soundscapes(plan):
        soundscape_path = _format_soundscape_path(soundscape.split, soundscape.soundscape_id)
        if "jams" in spec.kinds:
            jams = export_jams(
                soundscape,
                events,
                open_layers(spec.renderer_spec),
                source_paths=spec.source_paths,
                directories=(FOREGROUND_DIRECTORY, BACKGROUND_DIRECTORY),
                output_directory=spec.output_directory,
            )
            spec.prepare_path(soundscape_path).with_suffix(".jams").write_text(jams)
        if not spec.kinds & AUDIO_KINDS:
            continue
        audio = open_renderer(spec.renderer_spec).render_soundscape(soundscape, events)
        if "soundscapes" in spec.kinds:
            soundfile.write(spec.prepare_path(soundscape_path), audio, rate, WAV_SUBTYPE)
        if "clips" in spec.kinds and soundscape.soundscape_id in clips_by_soundscape.indices:
            for clip in clips_by_soundscape.get_group(soundscape.soundscape_id).itertuples():
                clip_path = spec.prepare_path(_format_clip_path(clip.split, clip.clip_id))
                soundfile.write(clip_path, slice_clip(audio, clip, rate), rate, WAV_SUBTYPE)


def _format_soundscape_path(split: str, soundscape_id: int) -> str:
    return f"soundscapes/{split}/soundscape_{soundscape_id}.wav"


def _format_clip_path(split: str, clip_id: int) -> str:
    return f"clips/{split}/clip_{clip_id}.wav"


def _copy_sources(run: Run, renderer_spec: RendererSpec, plan: Plan, output_directory: Path) -> dict[int, str]:
    """Copy the sources of `plan` to one directory per label, as Scaper expects. Returns relative paths by source id."""
    catalog, reader = run.catalog, renderer_spec.open_sources()
    source_ids = {*plan.events.source_id, *plan.soundscapes.background_id}
    noise_directory = f"{BACKGROUND_DIRECTORY}/{BACKGROUND_LABEL}"
    (output_directory / noise_directory).mkdir(parents=True)
    source_paths = {}
    if GENERATED_NOISE_ID in source_ids:
        source_paths[GENERATED_NOISE_ID] = f"{noise_directory}/{BACKGROUND_LABEL}.wav"
        write_noise(output_directory / source_paths[GENERATED_NOISE_ID], renderer_spec.mix.seed, reader.rate)
    for source in catalog[catalog.source_id.isin(source_ids)].itertuples():
        is_background = source.split == BACKGROUND
        parent = noise_directory if is_background else f"{FOREGROUND_DIRECTORY}/{_sanitize_file_name(source.label)}"
        (output_directory / parent).mkdir(parents=True, exist_ok=True)
        original_path = PurePosixPath(source.path)
        interval = "" if pd.isna(source.start) else f"_{source.start}-{source.end}"
        # The hash distinguishes files with the same name in different directories.
        stem = f"{parent}/{_sanitize_file_name(original_path.stem)}_{source.sha256[:8]}{interval}"
        if reader.is_original_equivalent(source.source_id):
            source_paths[source.source_id] = stem + original_path.suffix
            with reader.verify_original(source.source_id) as path:
                shutil.copyfile(path, output_directory / source_paths[source.source_id])
        else:
            source_paths[source.source_id] = f"{stem}.wav"
            reader.write_excerpt(source.source_id, output_directory / source_paths[source.source_id])
    return source_paths


def _sanitize_file_name(text: str) -> str:
    return re.sub(r"[^\w()-]", "_", text)[:MAX_STEM_LENGTH]


def _write_tables(run: Run, plan: Plan, output_directory: Path) -> None:
    catalog = run.read_table(
        schemas.CATALOG, columns=["source_id", "path", "recording", "start", "end"]
    ).drop_duplicates()
    events = plan.events.merge(plan.soundscapes[["soundscape_id", "split"]]).merge(catalog, how="left")
    events = events.rename(columns={"path": "source", "start": "source_start", "end": "source_end"}).assign(
        file=list(map(_format_soundscape_path, events.split, events.soundscape_id, strict=True)),
        offset=events.onset + events.source_seconds * events.stretch,
    )
    clips = plan.clips.assign(
        file=list(map(_format_clip_path, plan.clips.split, plan.clips.clip_id, strict=True)),
        is_query=mark_query_clips(plan.clips),
    )
    labels = clips.merge(run.read_table(schemas.CONTENTS, filters=schemas.build_filters(labelled=True)), how="left")
    tables = {"events": events[EVENT_COLUMNS], "clips": labels[CLIP_COLUMNS], "clip_index": clips[CLIP_INDEX_COLUMNS]}
    for name, table in tables.items():
        (output_directory / f"{name}.csv").write_bytes(format_csv(table))
        table.to_parquet(output_directory / f"{name}.parquet", index=False)
