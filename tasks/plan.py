"""The stages that plan each split's soundscapes and clips: drawn, unmixed, cut from recordings, or replayed."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fsl.config.mix import MIX_PATH_KEYS, MixConfig, SoundscapeCounts
from fsl.core.splits import SPLITS
from fsl.errors import ShotcallerError
from fsl.files.hashing import HashedInput
from fsl.mixing.clips import add_polyphony
from fsl.mixing.plan import Plan
from fsl.mixing.recipe import draw_plan, list_source_splits
from fsl.mixing.recording_clips import cut_recordings
from fsl.mixing.render import RendererSpec
from fsl.mixing.replay import build_published_clips, read_soundscapes
from fsl.mixing.shards import split_into_shards
from fsl.mixing.unmixed import build_unmixed_plan
from fsl.sources.clip_duration import choose_clip_seconds, tabulate_span_durations
from fsl.sources.decoded_cache import DECODED_CACHE_KIND
from fsl.sources.fsd_mix import read_clip_table
from fsl.store import schemas
from tasks.annotated import AnnotatedRecordings
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.catalog import Catalog
from tasks.job import Job
from tasks.stage import JobPaths, PipelineContext, Stage

VERSION = 3
# A row's bank and offset change when another file of its bank is edited, which must not invalidate a plan.
UNUSED_CATALOG_COLUMNS = ["bank", "offset", "decode_loss", "grouped_by"]
REPLAY_FILE = "replay.json"


@dataclass(frozen=True)
class CatalogRows:
    """The rows and columns of `catalog` that a plan depends on. Only `table` is part of its key."""

    table: pd.DataFrame
    catalog: Unkeyed[ArtifactRef]


@dataclass(frozen=True)
class Dataset:
    """A `catalog`, the `plans` of its splits by name, and the `renderer_spec` that turns them into audio."""

    catalog: Catalog
    plans: dict[str, ArtifactRef]
    renderer_spec: RendererSpec

    def read_replay_counts(self) -> dict[str, dict[str, int]]:
        """Return, for each replayed split, its clip count and the counts of deviations from the published data."""
        if not self.catalog.listing.replay:
            return {}
        return {split: json.loads((plan.directory / REPLAY_FILE).read_bytes()) for split, plan in self.plans.items()}


def write_drawn_plan(paths: JobPaths, *, sources: CatalogRows, split: str, mix: MixConfig, clip_seconds: float) -> None:
    """Draw the soundscapes of `split` from `sources` under the settings `mix`, and their clips of `clip_seconds`."""
    _write_plan(paths, *draw_plan(sources.table, split, mix, clip_seconds), sources)


def write_unmixed_plan(
    paths: JobPaths, *, sources: CatalogRows, split: str, clip_seconds: float, sample_rate: int, is_fixed: bool
) -> None:
    """Plan one clip of `clip_seconds` for each of `sources`. `is_fixed` selects the `fixed` protocol's clip roles."""
    plan, contents = build_unmixed_plan(sources.table, split, seconds=clip_seconds, rate=sample_rate, fixed=is_fixed)
    _write_plan(paths, plan, contents, sources)


def write_recording_plan(
    paths: JobPaths,
    *,
    sources: CatalogRows,
    recordings: pd.DataFrame,
    annotations: pd.DataFrame,
    roles: dict[str, str],
    split: str,
    clip_seconds: float,
    time_expansion: int,
) -> None:
    """Plan the clips of `split` that `cut_recordings` cuts from annotated `recordings`."""
    clips = cut_recordings(recordings, annotations, roles, clip_seconds)
    _write_plan(paths, *clips.build_plan(split, time_expansion), sources)


def write_jams_tables(paths: JobPaths, *, jams: HashedInput, sources: CatalogRows, limits: SoundscapeCounts) -> None:
    """Convert the files in `jams` that are numbered below `limits` to `soundscapes` and `events` tables."""
    soundscapes, events, reverb_counts = read_soundscapes(jams.path, sources.table, limits)
    jams.verify_content()
    schemas.SOUNDSCAPES.write_rows(soundscapes, paths.output_directory)
    schemas.EVENTS.write_rows(events, paths.output_directory)
    (paths.output_directory / REPLAY_FILE).write_text(json.dumps(reverb_counts))


def write_replayed_plan(
    paths: JobPaths, *, jams_tables: ArtifactRef, sources: CatalogRows, clip_tables: HashedInput, split: str, limit: int
) -> None:
    """Plan the published clips in `clip_tables` of the first `limit` soundscapes of `split` in `jams_tables`."""
    soundscapes = schemas.SOUNDSCAPES.read_rows(jams_tables.directory, filters=[("split", "==", split)])
    events = schemas.EVENTS.read_rows(jams_tables.directory)
    events = events[events.soundscape_id.isin(soundscapes.soundscape_id)]
    clip_table = read_clip_table(clip_tables.path, split)
    clip_tables.verify_content()
    windows, contents, mismatch_count = build_published_clips(
        clip_table, events, sources.table, split=split, limit=limit
    )
    _write_plan(paths, Plan(soundscapes, events, add_polyphony(windows, contents)), contents, sources)
    replay_counts = {
        "clips": len(windows),
        "labelled_otherwise_by_our_rule": mismatch_count,
        "reverb_not_replayed": json.loads((jams_tables.directory / REPLAY_FILE).read_bytes())[split],
    }
    (paths.output_directory / REPLAY_FILE).write_text(json.dumps(replay_counts))


def _write_plan(paths: JobPaths, plan: Plan, contents: pd.DataFrame, sources: CatalogRows) -> None:
    plan.write_tables(paths.output_directory)
    schemas.CONTENTS.write_rows(contents, paths.output_directory)
    schemas.SHARDS.write_rows(split_into_shards(plan, contents, sources.table), paths.output_directory)


DRAWN_PLAN = Stage("plan", "plan", VERSION, write_drawn_plan)
UNMIXED_PLAN = Stage("plan-unmixed", "plan", VERSION, write_unmixed_plan)
RECORDING_PLAN = Stage("plan-recordings", "plan", VERSION, write_recording_plan)
JAMS_TABLES = Stage("jams", "jams", VERSION, write_jams_tables)
REPLAYED_PLAN = Stage("plan-replayed", "plan", VERSION, write_replayed_plan)


def build_plans(context: PipelineContext, catalog: Catalog) -> Dataset:
    """Build the plan of every split of `catalog`."""
    if catalog.listing.replay:
        jobs = _create_replay_jobs(context, catalog, *catalog.listing.replay)
    elif catalog.annotated:
        jobs = _create_recording_jobs(context, catalog, catalog.annotated)
    else:
        splits = [split for split in SPLITS if split != "novel-val" or catalog.classes["novel-val"]]
        jobs = {split: _create_plan_job(context, catalog, split) for split in splits}
    context.build_jobs("plan", list(jobs.values()))
    renderer_spec = RendererSpec(
        catalog.artifact.directory,
        catalog.listing.root,
        context.store.get_artifact_directory(DECODED_CACHE_KIND, ""),
        context.experiment.mix,
        context.experiment.source.channel,
    )
    return Dataset(catalog, {split: job.output for split, job in jobs.items()}, renderer_spec)


def _select_rows(catalog: Catalog, *splits: str) -> CatalogRows:
    # Auxiliary audio is identified by its content, so moving it invalidates no plan.
    table = pd.concat([catalog.table, catalog.auxiliary.assign(path="")]) if len(catalog.auxiliary) else catalog.table
    table = table[table.split.isin(splits)] if splits else table
    return CatalogRows(table.drop(columns=UNUSED_CATALOG_COLUMNS).reset_index(drop=True), Unkeyed(catalog.artifact))


def _create_plan_job(context: PipelineContext, catalog: Catalog, split: str) -> Job:
    mix, sources = context.experiment.mix, _select_rows(catalog, split)
    if sources.table.empty:
        raise ShotcallerError(f"The source has no usable files for the {split} split.")
    if mix.unmixed:
        return UNMIXED_PLAN.create_job(
            context.store,
            split,
            sources=sources,
            split=split,
            clip_seconds=mix.unmixed_seconds,
            sample_rate=mix.rate,
            is_fixed="fixed" in context.experiment.evaluation.protocols,
        )
    # The renderer and the other splits' counts are reset to their defaults, so that changing them reuses this plan.
    split_mix = MixConfig(
        soundscapes=SoundscapeCounts(**{split.replace("-", "_"): mix.soundscapes.get_count(split)}),
        **mix.model_dump(exclude={"renderer", "soundscapes", *MIX_PATH_KEYS}),
    )
    sources = _select_rows(catalog, *list_source_splits(split, mix))
    return DRAWN_PLAN.create_job(
        context.store,
        split,
        sources=sources,
        split=split,
        mix=split_mix,
        clip_seconds=_choose_clip_seconds(mix, catalog),
    )


def _choose_clip_seconds(mix: MixConfig, catalog: Catalog) -> float:
    spans = tabulate_span_durations(catalog.table)
    spans = spans.assign(seconds=spans.seconds.clip(upper=mix.max_event_seconds))
    return choose_clip_seconds(mix, spans, int(mix.time_expansion))


def _create_recording_jobs(
    context: PipelineContext, catalog: Catalog, annotated: AnnotatedRecordings
) -> dict[str, Job]:
    return {
        split: RECORDING_PLAN.create_job(
            context.store,
            split,
            sources=_select_rows(catalog),
            recordings=annotated.recordings,
            annotations=annotated.annotations,
            roles=annotated.roles,
            split=split,
            clip_seconds=annotated.clip_seconds,
            time_expansion=annotated.time_expansion,
        )
        for split in annotated.splits
    }


def _create_replay_jobs(
    context: PipelineContext, catalog: Catalog, jams_path: Path, clip_tables_path: Path
) -> dict[str, Job]:
    jams = HashedInput.from_path(jams_path, context.store.get_hash_cache_path(jams_path))
    clip_tables = HashedInput.from_path(clip_tables_path, context.store.get_hash_cache_path(clip_tables_path))
    limits, sources = context.experiment.mix.soundscapes, _select_rows(catalog)
    jams_job = JAMS_TABLES.create_job(context.store, "JAMS files", jams=jams, sources=sources, limits=limits)
    context.build_jobs("jams", [jams_job])
    return {
        split: REPLAYED_PLAN.create_job(
            context.store,
            split,
            jams_tables=jams_job.output,
            sources=sources,
            clip_tables=clip_tables,
            split=split,
            limit=limits.get_count(split),
        )
        for split in SPLITS
    }
