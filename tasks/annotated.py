"""The stages that measure annotated recordings, and build their catalog."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fsl.audio.decoder import BadAudioError, FileAccessError
from fsl.config.annotated import FIRST_N
from fsl.config.source import ClassesConfig
from fsl.core.splits import SPLITS
from fsl.errors import ShotcallerError
from fsl.files.hashing import FileChangedError, verify_unchanged
from fsl.mixing.annotated_catalog import describe_skipped_methods, split_recordings, tabulate_catalog
from fsl.mixing.recording_clips import cut_recordings
from fsl.sources.annotation_levels import choose_time_expansion, measure_recording
from fsl.sources.catalog import tabulate_left_out
from fsl.sources.catalog_report import describe_groups, summarize_groups
from fsl.sources.clip_duration import choose_clip_seconds
from fsl.sources.intervals import compute_source_ids
from fsl.store import schemas
from fsl.store.schemas import INTEGER, REAL, TEXT, Table
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.decode import FileLocations, build_banks, group_by_bank, hash_files, join_bank_index
from tasks.grouping import infer_recordings
from tasks.sources import Source
from tasks.stage import JobPaths, PipelineContext, Stage

DETAILS_FILE = "annotated.json"
# What determines an annotation's measurements, besides the other annotations of its recording.
LEVEL_KEY = ["sha256", "start", "end", "low_hertz", "high_hertz"]
LEVELS = Table(
    "levels",
    pa.schema(
        {
            "sha256": TEXT,
            **dict.fromkeys([*LEVEL_KEY[1:], "band_low_hertz", "band_high_hertz", "snr"], REAL),
            "sample_rate": INTEGER,
        }
    ),
)


@dataclass(frozen=True)
class AnnotatedRecordings:
    """The content of an annotated catalog.

    Attributes:
        root: The directory that a relative `path` starts at.
        recordings: The `recordings` table, sorted by path, with the files that have no annotation.
        annotations: The `annotations` table, sorted by path and time, with every class.
        roles: `base`, `novel-val` or `novel-test` for each evaluated class.
        splits: The splits that have clips.
        clip_seconds: The duration of a clip in the recordings' own time.
        time_expansion: The resolved `mix.time_expansion`.
        notices: What the run reports about the source.
    """

    root: Path
    recordings: pd.DataFrame
    annotations: pd.DataFrame
    roles: dict[str, str]
    splits: tuple[str, ...]
    clip_seconds: float
    time_expansion: int
    notices: tuple[str, ...]


def write_levels(
    paths: JobPaths, *, annotations: pd.DataFrame, locations: Unkeyed[FileLocations], channel: int | None
) -> None:
    """Write the band and SNR of `annotations`, which has LEVEL_KEY. A file with no usable audio gets no rows."""
    tables = [LEVELS.schema.empty_table().to_pandas()]
    for sha256, rows in annotations.groupby("sha256"):
        path = locations.value.paths[sha256]
        try:
            with verify_unchanged(path, sha256):
                levels = measure_recording(path, rows, channel)
        except FileAccessError as error:
            raise FileChangedError(path, str(error)) from error
        except FileChangedError:
            locations.value.hash_cache_path.unlink(missing_ok=True)
            raise
        except BadAudioError:
            # Decoding reports the file.
            continue
        measured = levels.annotations.rename(columns={"low_hertz": "band_low_hertz", "high_hertz": "band_high_hertz"})
        tables.append(rows.join(measured).assign(sample_rate=levels.sample_rate))
    LEVELS.write_rows(pd.concat(tables), paths.output_directory)


def write_annotated_catalog(
    paths: JobPaths,
    *,
    files: pd.DataFrame,
    annotations: pd.DataFrame,
    banks: Sequence[ArtifactRef],
    classes: ClassesConfig,
    sample_rate: int,
    clip_seconds: float,
    infers_recordings: bool,
    by_group: bool,
) -> None:
    """Write the tables and details of the catalog of `files`, which `banks` hold at `sample_rate` Hz.

    With `infers_recordings`, copies and segments of one recording form a group. The rest is as in `split_recordings`.
    """
    files = join_bank_index(files, banks)
    is_annotated = files.path.isin(annotations.path)
    is_copy = ~is_annotated & files.sha256.isin(files.sha256[is_annotated]) & files.problem.isna()
    files = files.assign(reason=files.problem.mask(is_copy, "a copy of an annotated file"))
    recordings = files[files.reason.isna()].reset_index(drop=True)
    recordings = recordings.assign(
        source_id=compute_source_ids(recordings),
        seconds=recordings.frames / sample_rate,
        group=recordings.groupby("sha256").path.transform("min"),
        grouped_by=None,
    )
    if infers_recordings:
        # A `start` marks the files as annotated, which are not grouped by their backgrounds.
        groups = infer_recordings(recordings.assign(start=0.0), [bank.directory for bank in banks])
        recordings = recordings.drop(columns="grouped_by").merge(groups, on="path")
        recordings["group"] = recordings.groupby("inferred_recording").group.transform("min")
    annotations = annotations.merge(recordings[["path", "source_id", "seconds"]])
    is_late = annotations.start >= annotations.seconds
    late = annotations[is_late].assign(reason="starts after the end of the audio")
    annotations = annotations[~is_late].drop(columns="seconds")
    split = split_recordings(recordings.drop(columns="label"), annotations, classes, clip_seconds, by_group=by_group)
    catalog = tabulate_catalog(split, annotations).assign(sample_rate=sample_rate)
    grouping_notices = (
        describe_groups(summarize_groups(catalog) | {"cross_split_groups": []}) if infers_recordings else []
    )
    windows = cut_recordings(
        split.recordings[schemas.RECORDINGS.columns], annotations, split.roles, clip_seconds
    ).windows

    directory = paths.output_directory
    schemas.CATALOG.write_rows(catalog, directory)
    schemas.LEFT_OUT.write_rows(pd.concat(map(tabulate_left_out, (files.dropna(subset="reason"), late))), directory)
    schemas.RECORDINGS.write_rows(split.recordings, directory)
    schemas.ANNOTATIONS.write_rows(annotations, directory)
    splits = [name for name in SPLITS if name in set(windows.split.unique())]
    details = {"roles": split.roles, "splits": splits, "notices": grouping_notices + split.notices}
    (directory / DETAILS_FILE).write_text(json.dumps(details))


MEASURE = Stage("measure", "levels", 1, write_levels)
ANNOTATED_CATALOG = Stage("catalog-annotated", "catalog", 2, write_annotated_catalog)


def build_annotated_catalog(context: PipelineContext, source: Source) -> tuple[ArtifactRef, AnnotatedRecordings]:
    """Measure and decode the recordings of `source`. Return the catalog's artifact, and its content."""
    experiment, listing = context.experiment, source.listing
    assert listing.annotations is not None
    files = hash_files(context, listing.root, listing.files)
    annotations = _measure_annotations(context, source, listing.annotations.merge(files[["path", "sha256"]]))
    time_expansion = choose_time_expansion(experiment.mix, annotations.assign(high_hertz=annotations.band_high_hertz))
    durations = annotations.assign(seconds=annotations.end - annotations.start)
    clip_seconds = choose_clip_seconds(experiment.mix, durations, time_expansion)
    sample_rate, infers_recordings = experiment.mix.rate * time_expansion, experiment.source.group_recordings
    files, banks = build_banks(context, source, files, sample_rate, with_fingerprints=infers_recordings)
    job = ANNOTATED_CATALOG.create_job(
        context.store,
        "catalog",
        files=files,
        annotations=annotations,
        banks=banks,
        classes=experiment.classes,
        sample_rate=sample_rate,
        clip_seconds=clip_seconds,
        infers_recordings=infers_recordings,
        by_group=FIRST_N not in experiment.evaluation.protocols,
    )
    context.build_jobs("catalog", [job])
    directory = job.output.directory
    details = json.loads((directory / DETAILS_FILE).read_bytes())
    expansion = f", and encoders receive them {time_expansion} times slower" if time_expansion > 1 else ""
    return job.output, AnnotatedRecordings(
        root=listing.root,
        recordings=schemas.RECORDINGS.read_rows(directory),
        annotations=schemas.ANNOTATIONS.read_rows(directory),
        roles=details["roles"],
        splits=tuple(details["splits"]),
        clip_seconds=clip_seconds,
        time_expansion=time_expansion,
        notices=(
            f"Clips last {clip_seconds:.3g} s at {sample_rate:,} Hz{expansion}.",
            *details["notices"],
            *describe_skipped_methods(details["roles"], experiment.methods),
        ),
    )


def _measure_annotations(context: PipelineContext, source: Source, annotations: pd.DataFrame) -> pd.DataFrame:
    """Return the `annotations` of usable files, with the columns of LEVELS."""
    root, jobs = source.listing.root, []
    # Copies of a file are measured together, so that each key has one row.
    by_content = annotations.dropna(subset="sha256").assign(
        path=lambda table: table.groupby("sha256").path.transform("min")
    )
    for index, rows in group_by_bank(by_content):
        file_paths = {sha256: root / path for sha256, path in zip(rows.sha256, rows.path, strict=True)}
        job = MEASURE.create_job(
            context.store,
            f"recordings {index + 1}",
            annotations=rows[LEVEL_KEY].drop_duplicates().sort_values(LEVEL_KEY, ignore_index=True),
            locations=Unkeyed(FileLocations(file_paths, context.store.get_hash_cache_path(root), source.artifacts)),
            channel=context.experiment.source.channel,
        )
        jobs.append(job)
    context.build_jobs("measure", jobs)
    if not jobs or (levels := LEVELS.read_rows(*(job.output.directory for job in jobs))).empty:
        raise ShotcallerError(
            f"No annotated file has usable audio, such as {root / annotations.path.iloc[0]}. "
            "Check the table's paths and source.channel, or set source.audio to the recordings' directory."
        )
    return annotations.merge(levels, on=LEVEL_KEY)
