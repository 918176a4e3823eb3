"""The order of the stages of the method `tagger`. This module imports no torch, so a cached run starts quickly."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import pandas as pd

from fsl.config.annotated import FIRST_N
from fsl.config.tagger import TAGGER, TAGGER_MODEL
from fsl.encoders import hub
from fsl.evaluation.tagger_episodes import ClassEpisodes, describe_excluded_classes
from fsl.files.hashing import hash_files_cached
from fsl.runs.record import TaggerRecord
from fsl.store.schemas import CellKey
from tasks.annotated import AnnotatedRecordings
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.decode import group_by_bank
from tasks.job import Job
from tasks.stage import PipelineContext
from tasks.tagger_stages import BACKGROUND, DRAW, DRAWS, EMBED, SCORE, TAG, TEACH, Embeddings, RecordingFiles
from tasks.weights import HubJob

# These bound a job's memory: on a long recording, tagging holds up to 1.3 MB of scores for each model.
EPISODES_PER_JOB, MAX_TAGGED_MODELS = 100, 600
GPU_SHARE = 0.25
STORED_BYTES_PER_FRAME = 7_700
ANNOTATION_COLUMNS = ["path", "label", "start", "end", "low_hertz", "high_hertz"]

# A resolution as `format_resolution` writes it, and a pooling width in frames.
type SpecKey = tuple[str, int]


@dataclass(frozen=True)
class TaggerResults:
    """The artifact of each support size at which a class was scored, and the entry of the run's record."""

    cells: list[tuple[ArtifactRef, CellKey]]
    record: TaggerRecord


def download_tagger_weights(context: PipelineContext) -> str:
    """Download the network's weights, and return their SHA-256. In a dry run it is empty if they are absent."""
    job = HubJob(context.store, TAGGER_MODEL)
    context.build_jobs("weights", [] if job.is_built else [job])
    if (directory := hub.find_local_model(TAGGER_MODEL, trusted=False)) is None:
        return ""
    (sha256,) = hash_files_cached([directory / "model.safetensors"], context.store.get_hash_cache_path(directory))
    return sha256 or ""


def evaluate_tagger(
    context: PipelineContext,
    source: AnnotatedRecordings,
    labels: Sequence[str],
    weights_sha256: str,
    warn: Callable[[str], object],
) -> TaggerResults | None:
    """Teach, tag and score each of `labels` in each episode. Return None if every class is excluded.

    `warn` is called with the classes that have too few recordings for a support size.
    """
    stages = _TaggerStages(context, source, labels)
    draws = stages.draw_support()
    for message in describe_excluded_classes(draws, labels, context.experiment.support.sizes, stages.protocol):
        warn(message)
    if draws.empty:
        return None
    embeddings = stages.embed_recordings(draws, weights_sha256)
    references = stages.sample_backgrounds(draws, embeddings)
    detections = stages.tag_recordings(stages.teach_models(draws, embeddings, references), embeddings)
    record = TaggerRecord(model=TAGGER_MODEL, weights_sha256=weights_sha256)
    return TaggerResults(stages.score_detections(draws, detections), record)


class _TaggerStages:
    """Each method creates and builds the jobs of one stage."""

    def __init__(self, context: PipelineContext, source: AnnotatedRecordings, labels: Sequence[str]) -> None:
        self._context, self._store, self._root = context, context.store, source.root
        self._recordings = source.recordings[["path", "sha256", "seconds", "group"]]
        (self.protocol,) = context.experiment.evaluation.protocols
        annotations = source.annotations[ANNOTATION_COLUMNS].merge(self._recordings[["path", "sha256"]])
        self._classes = {
            label: ClassEpisodes(self._recordings, rows.reset_index(drop=True), self.protocol)
            for label, rows in annotations[annotations.label.isin(labels)].groupby("label")
        }

    def draw_support(self) -> pd.DataFrame:
        experiment = self._context.experiment
        jobs = [
            DRAW.create_job(
                self._store,
                label,
                episodes=episodes,
                files=self._select_files(episodes.annotations),
                sizes=sorted(experiment.support.sizes),
                episode_count=1 if self.protocol == FIRST_N else experiment.evaluation.episodes,
                seed=experiment.support.seed,
            )
            for label, episodes in self._classes.items()
        ]
        self._context.build_jobs("tagger draw", jobs)
        return DRAWS.read_rows(*(job.output.directory for job in jobs))

    def embed_recordings(self, draws: pd.DataFrame, weights_sha256: str) -> dict[str, Embeddings]:
        device, banks = Unkeyed(self._context.device), group_by_bank(self._recordings)
        jobs = {
            resolution: [
                EMBED.create_job(
                    self._store,
                    f"resolution {number}, recordings {index + 1}",
                    files=self._select_files(rows),
                    resolution=resolution,
                    weights_sha256=weights_sha256,
                    device=device,
                )
                for index, rows in banks
            ]
            for number, resolution in enumerate(draws.resolution.unique(), 1)
        }
        for resolution, frame_seconds in draws.groupby("resolution").frame_seconds.first().items():
            for job, (_, rows) in zip(jobs[resolution], banks, strict=True):
                job.stored_bytes = round(rows.seconds.sum() / frame_seconds * STORED_BYTES_PER_FRAME)
        self._build_on_device("tagger embed", [job for group in jobs.values() for job in group])
        return {
            resolution: Embeddings(resolution, weights_sha256, Unkeyed([job.output for job in group]), device)
            for resolution, group in jobs.items()
        }

    def sample_backgrounds(
        self, draws: pd.DataFrame, embeddings: Mapping[str, Embeddings]
    ) -> dict[SpecKey, ArtifactRef]:
        jobs, references = [], {}
        for number, (resolution, rows) in enumerate(draws.groupby("resolution", sort=False), 1):
            create_job = partial(
                BACKGROUND.create_job,
                self._store,
                f"resolution {number}",
                files=self._select_files(self._recordings),
                embeddings=embeddings[resolution],
            )
            widths = sorted(set(rows.pool_frames))
            jobs.append(create_job(widths=widths))
            for width in widths:
                # A width's background does not depend on the others, so the key of sampling it alone identifies it.
                references[resolution, width] = jobs[-1].output.narrow_identity(create_job(widths=[width]).key)
        self._build_on_device("tagger background", jobs)
        return references

    def teach_models(
        self, draws: pd.DataFrame, embeddings: Mapping[str, Embeddings], references: Mapping[SpecKey, ArtifactRef]
    ) -> dict[SpecKey, list[tuple[Job, int]]]:
        """Return each spec's jobs, with their numbers of models."""
        jobs: dict[SpecKey, list[tuple[Job, int]]] = {}
        batches = draws.groupby(["resolution", "pool_frames", "label", "n_support", draws.episode // EPISODES_PER_JOB])
        for (resolution, width, label, size, _), rows in batches:
            annotations = self._classes[label].annotations
            job = TEACH.create_job(
                self._store,
                f"{label} n={size}",
                draws=rows.reset_index(drop=True),
                annotations=annotations[annotations.path.isin(rows.path)].reset_index(drop=True),
                files=self._select_files(rows),
                embeddings=embeddings[resolution],
                references=references[resolution, width],
            )
            jobs.setdefault((resolution, width), []).append((job, rows.episode.nunique()))
        # The largest jobs start first, so that no worker is idle at the end.
        entries = sorted((entry for group in jobs.values() for entry in group), key=lambda entry: -entry[1])
        self._build_on_device("tagger teach", [job for job, _ in entries])
        return jobs

    def tag_recordings(
        self, models: Mapping[SpecKey, Sequence[tuple[Job, int]]], embeddings: Mapping[str, Embeddings]
    ) -> list[ArtifactRef]:
        jobs = []
        for (resolution, _), entries in models.items():
            batch_size = MAX_TAGGED_MODELS // max(model_count for _, model_count in entries)
            for batch in batched(entries, batch_size, strict=False):
                jobs += [
                    TAG.create_job(
                        self._store,
                        f"{sum(model_count for _, model_count in batch)} models, recordings {index + 1}",
                        shard=shard,
                        models=[job.output for job, _ in batch],
                        device=Unkeyed(self._context.device),
                    )
                    for index, shard in enumerate(embeddings[resolution].shards.value)
                ]
        self._build_on_device("tagger tag", jobs)
        return [job.output for job in jobs]

    def score_detections(
        self, draws: pd.DataFrame, detections: Sequence[ArtifactRef]
    ) -> list[tuple[ArtifactRef, CellKey]]:
        jobs = {
            int(size): SCORE.create_job(
                self._store,
                f"n={size}",
                draws=rows.reset_index(drop=True),
                classes=[self._classes[label] for label in rows.label.unique()],
                detections=detections,
            )
            for size, rows in draws.groupby("n_support")
        }
        self._context.build_jobs("tagger score", list(jobs.values()))
        return [
            (job.output, CellKey(encoder=TAGGER, method=TAGGER, protocol=self.protocol, n_support=size, support="any"))
            for size, job in jobs.items()
        ]

    def _select_files(self, rows: pd.DataFrame) -> RecordingFiles:
        """Return the recordings that the column `path` of `rows` names."""
        table = self._recordings.loc[self._recordings.path.isin(rows.path), ["path", "sha256"]].reset_index(drop=True)
        hash_cache_path = self._store.get_hash_cache_path(self._root)
        return RecordingFiles(
            table, self._context.experiment.source.channel, Unkeyed(self._root), Unkeyed(hash_cache_path)
        )

    def _build_on_device(self, stage_name: str, jobs: Sequence[Job]) -> None:
        # A stored embedding is found by its spectrogram's hash, which differs between devices.
        self._context.build_jobs(stage_name, [job.set_gpu_share(self._context.device, GPU_SHARE) for job in jobs])
