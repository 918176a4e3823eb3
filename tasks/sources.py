"""The stages that generate, download or unpack a source's files, and the listing of each kind of source."""

from dataclasses import dataclass, replace
from pathlib import Path

from fsl.files.hashing import compute_files_digest, verify_unchanged
from fsl.sources import esc50, fsd50k, fsd_mix
from fsl.sources.annotated import list_annotated_source
from fsl.sources.audioset import list_audioset
from fsl.sources.demo import write_demo_sounds
from fsl.sources.directory import list_directory_source
from fsl.sources.listing import Listing
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.stage import JobPaths, PipelineContext, Stage

VERSION = 1
GENERATORS = {"demo": write_demo_sounds}
DOWNLOADERS = {"esc50": esc50.download_esc50, "fsd50k": fsd50k.download_fsd50k, "fsd-mix": fsd_mix.download_fsd_mix}


@dataclass(frozen=True)
class Source:
    """A source's `listing`, and the `artifacts` that hold its files. There are none for a user's own copy."""

    listing: Listing
    artifacts: tuple[ArtifactRef, ...] = ()


def write_generated_source(paths: JobPaths, source_kind: str) -> None:
    """Synthesize the audio files of `source_kind`."""
    GENERATORS[source_kind](paths.output_directory)


def write_downloaded_source(paths: JobPaths, source_kind: str, url: str | None) -> None:
    """Download the data set `source_kind` from `url`, or from its publisher if `url` is None."""
    DOWNLOADERS[source_kind](paths.output_directory, scratch=paths.scratch_directory, url=url)


def write_unpacked_source(
    paths: JobPaths, sha256: str, archive_path: Unkeyed[Path], downloads: Unkeyed[tuple[ArtifactRef, ...]]
) -> None:
    """Extract the audio files of the archive whose hash is `sha256`. `downloads` has the artifact that holds it."""
    with verify_unchanged(archive_path.value, sha256):
        fsd_mix.unpack_sources(paths.output_directory, archive=archive_path.value)


GENERATE = Stage("generate", "sources", VERSION, write_generated_source)
DOWNLOAD = Stage("download", "sources", VERSION, write_downloaded_source)
UNPACK = Stage("unpack", "sources", VERSION, write_unpacked_source)


def list_source(context: PipelineContext) -> Source:
    """List the files of the experiment's source, after generating or downloading them if necessary."""
    listers = {
        "demo": _list_demo,
        "esc50": _list_esc50,
        "folder": _list_directory,
        "fsd50k": _list_fsd50k,
        "fsd-mix": _list_fsd_mix,
        "audioset": _list_audioset,
        "annotated": _list_annotated,
    }
    return listers[context.experiment.source.kind](context)


def _list_demo(context: PipelineContext) -> Source:
    job = GENERATE.create_job(context.store, "demo sounds", "demo")
    context.build_jobs("sources", [job])
    # Each synthetic file is a separate recording, so no grouping is inferred.
    return Source(replace(list_directory_source(job.output.directory), has_recording_ids=True), (job.output,))


def _list_directory(context: PipelineContext) -> Source:
    config = context.experiment.source
    assert config.root
    return Source(list_directory_source(config.root, class_depth=config.class_depth))


def _list_annotated(context: PipelineContext) -> Source:
    config = context.experiment.source
    assert config.root
    return Source(list_annotated_source(config.root, config.audio))


def _list_esc50(context: PipelineContext) -> Source:
    root, downloads = _obtain_root(context, esc50.ARCHIVE_BYTES, esc50.UNPACKED_BYTES)
    return Source(esc50.list_esc50(root, by_folds="fixed" in context.experiment.evaluation.protocols), downloads)


def _list_audioset(context: PipelineContext) -> Source:
    config = context.experiment.source
    assert config.root
    return Source(list_audioset(config.root, config.tables or config.root, seed=context.experiment.classes.seed))


def _list_fsd50k(context: PipelineContext) -> Source:
    archive_bytes = sum(byte_count for byte_count, _ in fsd50k.PUBLISHED.values())
    root, downloads = _obtain_root(context, archive_bytes, fsd50k.UNPACKED_BYTES)
    return Source(fsd50k.list_fsd50k(root, seed=context.experiment.classes.seed), downloads)


def _list_fsd_mix(context: PipelineContext) -> Source:
    root, artifacts = _obtain_root(context, fsd_mix.ARCHIVE_BYTES, fsd_mix.ARCHIVE_BYTES)
    audio_path, jams_path, clip_tables_path = (fsd_mix.find_part(root, part) for part in fsd_mix.PARTS)
    if audio_path.is_file():
        sha256 = compute_files_digest([audio_path], context.store.get_hash_cache_path(audio_path))
        job = UNPACK.create_job(context.store, audio_path.name, sha256, Unkeyed(audio_path), Unkeyed(artifacts))
        job.stored_bytes = 2 * audio_path.stat().st_size
        context.build_jobs("unpack", [job])
        audio_path, artifacts = job.output.directory, (job.output,)
    return Source(replace(fsd_mix.list_fsd_mix(audio_path), replay=(jams_path, clip_tables_path)), artifacts)


def _obtain_root(
    context: PipelineContext, download_bytes: int, stored_bytes: int
) -> tuple[Path, tuple[ArtifactRef, ...]]:
    """Return `source.root` if it is set, and otherwise the directory and the artifact of a download."""
    config = context.experiment.source
    if config.root:
        return config.root, ()
    job = DOWNLOAD.create_job(context.store, config.kind, config.kind, config.url)
    # The sizes are known only for the publisher's URL.
    if not config.url:
        job.download_bytes, job.stored_bytes = download_bytes, stored_bytes
    context.build_jobs("download", [job])
    return job.output.directory, (job.output,)
