"""The stage functions of the method `tagger`. `tasks.tagger` orders them."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from fsl.audio.reader import AudioReader
from fsl.core.progress import report_progress
from fsl.evaluation.tagger_episodes import ClassEpisodes, summarize_episodes
from fsl.files.hashing import FileChangedError, verify_unchanged
from fsl.store import schemas
from fsl.store.schemas import INTEGER, REAL, TEXT, Table
from fsl.store.tagger_schemas import TAGGER_COUNTS, TAGGER_DETECTIONS, TAGGER_SUPPORT
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.stage import JobPaths, Stage

if TYPE_CHECKING:
    from fsl.tagging.episodes import SupportSet
    from fsl.tagging.stored_embeddings import ReplayingEncoder

# Increment it when a change in `fsl.tagging` alters what `teach` or `tag` computes.
VERSION = 2
MODELS_FILE = "models.pt"
# A model is one class in one episode at one support size.
MODEL_COLUMNS = ["label", "n_support", "episode"]
DRAWS = Table(
    "draws",
    pa.schema(
        [
            *TAGGER_SUPPORT.schema,
            *{"n_support": INTEGER, "resolution": TEXT, "frame_seconds": REAL, "pool_frames": INTEGER}.items(),
        ]
    ),
)
DETECTIONS = Table("detections", TAGGER_DETECTIONS.schema.append(pa.field("n_support", INTEGER)))


@dataclass(frozen=True)
class RecordingFiles:
    """The files of `table`, which has `path` and `sha256`. Each is verified, so `root` cannot affect an output."""

    table: pd.DataFrame
    channel: int | None
    root: Unkeyed[Path]
    hash_cache_path: Unkeyed[Path]

    @contextlib.contextmanager
    def verify_files(self, paths: Sequence[str]) -> Iterator[list[Path]]:
        """Yield the locations of `paths`. Raise `FileChangedError` if one differs before or after the block."""
        rows = self.table[self.table.path.isin(paths)]
        try:
            with contextlib.ExitStack() as stack:
                yield [
                    stack.enter_context(verify_unchanged(self.root.value / path, sha256))
                    for path, sha256 in zip(rows.path, rows.sha256, strict=True)
                ]
        except FileChangedError:
            self.hash_cache_path.value.unlink(missing_ok=True)
            raise

    @contextlib.contextmanager
    def open_recording(self, path: str) -> Iterator[AudioReader]:
        """Yield a reader of the verified file `path`."""
        with self.verify_files([path]) as (location,):
            yield AudioReader(location, self.channel)


@dataclass(frozen=True)
class Embeddings:
    """All recordings at `resolution`. A segment's embedding depends on it alone, so `shards` are not keyed."""

    resolution: str
    weights_sha256: str
    shards: Unkeyed[Sequence[ArtifactRef]]
    device: Unkeyed[str]

    def load_encoder(self) -> ReplayingEncoder:
        """Return an encoder that embeds no segment of these recordings again."""
        from fsl.tagging.stored_embeddings import ReplayingEncoder

        directories = [shard.directory for shard in self.shards.value]
        return ReplayingEncoder(directories, self.device.value, self.weights_sha256)


def write_draws(
    paths: JobPaths,
    *,
    episodes: ClassEpisodes,
    files: RecordingFiles,
    sizes: Sequence[int],
    episode_count: int,
    seed: int,
) -> None:
    """Write one class's support sets, each with the feature spec that `teach` selects for it."""
    from fsl.tagging.episodes import ClassTeacher, format_resolution

    supports = [
        support.assign(label=episodes.annotations.label.iloc[0], n_support=size, episode=episode)
        for size in sizes
        for episode in range(episode_count)
        if (support := episodes.draw_support(size, episode, seed)) is not None
    ]
    specs = ClassTeacher(episodes.annotations, files.open_recording).derive_specs(list(map(_pack_support, supports)))
    tables = [
        support.assign(
            resolution=format_resolution(spec.resolution),
            frame_seconds=spec.resolution.frame_seconds,
            pool_frames=spec.pool_frames,
        )
        for support, spec in zip(supports, specs, strict=True)
        if spec
    ]
    DRAWS.write_rows(pd.concat([DRAWS.schema.empty_table().to_pandas(), *tables]), paths.output_directory)


def write_shard(
    paths: JobPaths, *, files: RecordingFiles, resolution: str, weights_sha256: str, device: Unkeyed[str]
) -> None:
    """Embed each of `files` at `resolution`."""
    from fsl.tagging.episodes import parse_resolution
    from fsl.tagging.features import SpectrogramEncoder
    from fsl.tagging.stored_embeddings import write_embeddings

    def open_recordings() -> Iterator[tuple[str, AudioReader]]:
        for index, path in enumerate(files.table.path):
            report_progress(f"recording {index + 1:,} of {len(files.table):,}")
            with files.open_recording(path) as reader:
                yield path, reader

    encoder = SpectrogramEncoder(device.value, weights_sha256)
    write_embeddings(paths.output_directory, open_recordings(), encoder, parse_resolution(resolution))


def write_references(paths: JobPaths, *, files: RecordingFiles, embeddings: Embeddings, widths: Sequence[int]) -> None:
    """Write the background and the projection for each of the pooling `widths`, in frames."""
    import torch

    from fsl.tagging.episodes import build_references, parse_resolution
    from fsl.tagging.examples import FeatureSpec

    specs = [FeatureSpec(parse_resolution(embeddings.resolution), width) for width in widths]
    with files.verify_files(files.table.path.tolist()) as locations:
        references = build_references(embeddings.load_encoder(), specs, locations, files.channel)
    for spec, features in references.items():
        torch.save(features, paths.output_directory / f"{spec.pool_frames}.pt")


def write_models(
    paths: JobPaths,
    *,
    draws: pd.DataFrame,
    annotations: pd.DataFrame,
    files: RecordingFiles,
    embeddings: Embeddings,
    references: ArtifactRef,
) -> None:
    """Teach a model for each episode of `draws`, which are `DRAWS` rows of one class, size and feature spec."""
    import torch

    from fsl.tagging.episodes import ClassTeacher, load_object, parse_resolution
    from fsl.tagging.examples import FeatureSpec
    from fsl.tagging.references import ReferenceFeatures

    spec = FeatureSpec(parse_resolution(embeddings.resolution), int(draws.pool_frames.iloc[0]))
    support_sets = {
        json.dumps([label, int(size), int(episode)]): _pack_support(rows)
        for (label, size, episode), rows in draws.groupby(MODEL_COLUMNS)
    }
    models = ClassTeacher(annotations, files.open_recording).teach_models(
        support_sets,
        spec,
        embeddings.load_encoder(),
        load_object(references.directory / f"{spec.pool_frames}.pt", ReferenceFeatures),
    )
    torch.save(models, paths.output_directory / MODELS_FILE)


def write_detections(
    paths: JobPaths, *, shard: ArtifactRef, models: Sequence[ArtifactRef], device: Unkeyed[str]
) -> None:
    """Tag the recordings of `shard` with `models`, which share a feature spec."""
    from fsl.tagging.episodes import load_object
    from fsl.tagging.merged_classifiers import MergedModels
    from fsl.tagging.stored_embeddings import read_recordings

    parts = [load_object(artifact.directory / MODELS_FILE, MergedModels) for artifact in models]
    merged = MergedModels.from_parts(parts, device.value)
    keys = {name: dict(zip(MODEL_COLUMNS, json.loads(name), strict=True)) for name in merged.low_hertz}
    tables = [DETECTIONS.schema.empty_table()]
    for recording in read_recordings(shard.directory):
        for events in merged.detect_events(recording):
            rows = [vars(event) | keys[event.label] | {"path": recording.path} for event in events]
            tables.append(pa.Table.from_pylist(rows, DETECTIONS.schema))
    # Sorted rows let a reader skip the row groups of other classes.
    table = pa.concat_tables(tables).sort_by([(column, "ascending") for column in MODEL_COLUMNS])
    DETECTIONS.write_rows(table.to_pandas(), paths.output_directory)


def write_scores(
    paths: JobPaths, *, draws: pd.DataFrame, classes: Sequence[ClassEpisodes], detections: Sequence[ArtifactRef]
) -> None:
    """Write the run's tables for `draws`, which are the `DRAWS` rows of one support size."""
    directories, counts, retained_detections = [artifact.directory for artifact in detections], [], []
    for episodes in classes:
        label = episodes.annotations.label.iloc[0]
        filters = schemas.build_filters(label=label, n_support=int(draws.n_support.iloc[0]))
        class_detections = DETECTIONS.read_rows(*directories, filters=filters)
        for episode, support in draws[draws.label == label].groupby("episode"):
            row, scored = episodes.score_episode(support, class_detections[class_detections.episode == episode])
            counts.append(row.assign(episode=episode))
            retained_detections.append(scored[scored.episode < schemas.ERROR_EPISODE_COUNT])
    directory, all_counts = paths.output_directory, pd.concat(counts)
    TAGGER_COUNTS.write_rows(all_counts, directory)
    TAGGER_SUPPORT.write_rows(draws, directory)
    TAGGER_DETECTIONS.write_rows(
        pd.concat(retained_detections).sort_values(["label", "episode", "path", "start"]), directory
    )
    schemas.SUMMARY.write_rows(summarize_episodes(all_counts), directory)


def _pack_support(support: pd.DataFrame) -> SupportSet:
    return tuple(zip(support.path, support.annotation_count, strict=True))


DRAW = Stage("tagger-draw", "tagger-draws", VERSION, write_draws)
EMBED = Stage("tagger-embed", "tagger-embeddings", VERSION, write_shard)
BACKGROUND = Stage("tagger-background", "tagger-references", VERSION, write_references)
TEACH = Stage("tagger-teach", "tagger-models", VERSION, write_models)
TAG = Stage("tagger-tag", "tagger-detections", VERSION, write_detections)
SCORE = Stage("tagger-score", "tagger-scores", VERSION, write_scores)
