"""The stages that profile an encoder, and render and embed shards. Only the embeddings are stored, not the audio."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from fsl.config.encoder_registry import PROFILE_FILE, EncoderProfile
from fsl.core.splits import TRAINING_SPLITS
from fsl.encoders.part_scaling import PartScaling
from fsl.encoders.spec import TRAINED_WEIGHTS, EncoderSpec, load_encoder, load_encoders, verify_weights
from fsl.store.artifacts import Store, matches_manifest
from fsl.store.sharded_array import ShardedArray, read_shard, write_shard
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.external_embeddings import IMPORT_SHARD, IMPORT_TABLE
from tasks.job import Job
from tasks.shards import Shard, ShardsBySplit, render_plan_clips
from tasks.stage import JobPaths, PipelineContext, Stage
from tasks.weights import EncoderRef

VERSION = 2
PROFILE_CLIP_COUNT = 128
FLOAT32_BYTES = 4
# Two jobs share a GPU, so that one embeds while the other waits for its audio.
EMBEDDING_GPU_SHARE = 0.5


@dataclass(frozen=True)
class ShardArtifacts:
    """The artifacts of a `ShardedArray`, by split."""

    by_split: dict[str, list[ArtifactRef]]

    @classmethod
    def from_jobs(cls, jobs: Mapping[str, Sequence[Job]]) -> Self:
        """Return the outputs of `jobs`, a list for each split."""
        return cls({split: [job.output for job in split_jobs] for split, split_jobs in jobs.items()})

    def select_splits(self, splits: Iterable[str]) -> tuple[ArtifactRef, ...]:
        """Return the artifacts of those of `splits` that are present, in order."""
        return tuple(artifact for split in splits for artifact in self.by_split.get(split, ()))


@dataclass(frozen=True)
class Embeddings:
    """An `encoder`, its measured `profile`, and the `shards` that it embedded."""

    encoder: EncoderRef
    profile: EncoderProfile
    shards: ShardArtifacts


@dataclass(frozen=True)
class Precision:
    """The floating-point type `name` that `profile` selected. Profiles that select the same type share embeddings."""

    name: str
    profile: Unkeyed[ArtifactRef]


@dataclass(frozen=True)
class SiblingOutput:
    """The artifact `directory` in `store` of one shard's embeddings by `spec`, another part of the same `a+b`."""

    spec: EncoderSpec
    precision: str
    store: Store
    directory: Path


def write_profile(paths: JobPaths, *, shard: Shard, encoder: EncoderRef, device: str, precision: str) -> None:
    """Measure `encoder` on `device` with the first clips of `shard`, and resolve a `precision` of `auto`."""
    from fsl.encoders.profile import profile_encoder

    network = load_encoder(encoder.spec, device)
    clips = render_plan_clips(shard.renderer_spec, shard.read_plan(), network.rate)
    sample_clips = list(itertools.islice(clips, PROFILE_CLIP_COUNT))
    profile = profile_encoder(network, sample_clips, device=device, precision=precision)
    (paths.output_directory / PROFILE_FILE).write_text(json.dumps(profile))


def write_embeddings(
    paths: JobPaths,
    *,
    shard: Shard,
    encoder: EncoderRef,
    precision: Precision,
    device: Unkeyed[str],
    siblings: Unkeyed[Sequence[SiblingOutput]],
) -> None:
    """Render the clips of `shard`, and write their embeddings by `encoder`, of shape (clips, dimensions).

    Those of `siblings` that are missing are built from the same rendering, so that their own jobs have nothing to do.
    """
    from fsl.encoders.base import embed_with_encoders

    plan = shard.read_plan()
    # Two names of one encoder share an artifact, whose lock this job holds.
    missing_siblings = [
        sibling
        for sibling in siblings.value
        if sibling.spec.identity != encoder.identity and not matches_manifest(sibling.directory)
    ]
    specs = (encoder.spec, *(sibling.spec for sibling in missing_siblings))
    # A user's module may read its weights lazily, so the check spans the embedding too.
    with verify_weights(specs):
        embeddings, *sibling_embeddings = embed_with_encoders(
            load_encoders(specs, device.value),
            [precision.name, *(sibling.precision for sibling in missing_siblings)],
            partial(render_plan_clips, shard.renderer_spec, plan, on_gpu_worker=device.value != "cpu"),
            device=device.value,
        )
    clip_ids = plan.clips.clip_id.to_numpy()
    write_shard(paths.output_directory, clip_ids, embeddings)
    for sibling, values in zip(missing_siblings, sibling_embeddings, strict=True):
        sibling.store.build_artifact(sibling.directory, partial(write_shard, clip_ids=clip_ids, values=values))


def write_scaling(paths: JobPaths, *, parts: Sequence[ArtifactRef]) -> None:
    """Write the offsets and scales that equalize the variance of `parts`, which are shards of the same clips."""
    scaling = PartScaling.from_embeddings([read_shard(part.directory)[1] for part in parts])
    scaling.write_file(paths.output_directory / TRAINED_WEIGHTS)


def write_concatenation(paths: JobPaths, *, parts: Sequence[ArtifactRef], scaling: ArtifactRef) -> None:
    """Scale and concatenate `parts`, which are shards of the same clips."""
    clip_ids, _ = read_shard(parts[0].directory)
    embeddings = [ShardedArray([part.directory]).take_rows(clip_ids) for part in parts]
    values = PartScaling.from_file(scaling.directory / TRAINED_WEIGHTS).concatenate_parts(embeddings)
    write_shard(paths.output_directory, clip_ids, values)


PROFILE = Stage("profile", "profile", VERSION, write_profile)
EMBED = Stage("embed", "embeddings", VERSION, write_embeddings)
SCALE = Stage("scale", "profile", VERSION, write_scaling)
CONCATENATE = Stage("concatenate", "embeddings", VERSION, write_concatenation)


def build_shard_jobs(context: PipelineContext, stage_name: str, jobs: dict[str, list[Job]]) -> ShardArtifacts:
    """Build `jobs`, a list for each split, under the name `stage_name`, and return their artifacts."""
    context.build_jobs(stage_name, list(itertools.chain.from_iterable(jobs.values())))
    return ShardArtifacts.from_jobs(jobs)


def build_embeddings(
    context: PipelineContext, shards: ShardsBySplit, encoders: Sequence[EncoderRef]
) -> list[Embeddings]:
    """Profile all of `encoders`, then embed `shards` with each, in order. `a+b` reuses the embeddings of its parts."""
    profile_jobs = {
        part: _create_profile_job(context, shards, part) for encoder in encoders for part in encoder.parts or (encoder,)
    }
    context.build_jobs("profile", list(profile_jobs.values()))
    all_embeddings = []
    for encoder in encoders:
        profiles = {part: profile_jobs[part].output for part in encoder.parts or (encoder,)}
        parts = _embed_shards(context, shards, encoder.spec.name, profiles)
        all_embeddings.append(_concatenate_embeddings(context, shards, encoder, parts) if encoder.parts else parts[0])
    return all_embeddings


def _create_profile_job(context: PipelineContext, shards: ShardsBySplit, encoder: EncoderRef) -> Job:
    """Return the job that writes the `PROFILE_FILE` of `encoder`. For an external table, it also imports the rows."""
    if encoder.spec.info.is_external:
        plans = list(dict.fromkeys(shard.plan for split_shards in shards.values() for shard in split_shards))
        return IMPORT_TABLE.create_job(context.store, encoder.spec.name, encoder=encoder, plans=plans)
    return PROFILE.create_job(
        context.store,
        encoder.spec.name,
        shard=shards["base-train"][0],
        encoder=encoder,
        device=context.device,
        precision=context.experiment.embedding.precision,
    ).set_gpu_share(context.device)


def _embed_shards(
    context: PipelineContext, shards: ShardsBySplit, name: str, profile_artifacts: Mapping[EncoderRef, ArtifactRef]
) -> list[Embeddings]:
    """Embed `shards` with each key of `profile_artifacts`, which are the parts of the encoder `name`."""
    siblings: dict[str, tuple[SiblingOutput, ...]] = defaultdict(tuple)

    def create_job(shard: Shard, encoder: EncoderRef, profile: EncoderProfile) -> Job:
        artifact = profile_artifacts[encoder]
        if encoder.spec.info.is_external:
            job = IMPORT_SHARD.create_job(context.store, shard.label, shard=shard, table=artifact)
        else:
            job = EMBED.create_job(
                context.store,
                shard.label,
                shard=shard,
                encoder=encoder,
                precision=Precision(profile["precision"], Unkeyed(artifact)),
                device=Unkeyed(context.device),
                siblings=Unkeyed(siblings[shard.label]),
            ).set_gpu_share(context.device, EMBEDDING_GPU_SHARE)
            output = SiblingOutput(encoder.spec, profile["precision"], context.store, job.output.directory)
            siblings[shard.label] += (output,)
        job.stored_bytes = FLOAT32_BYTES * shard.clip_count * profile["dimensions"]
        return job

    embeddings: dict[EncoderRef, Embeddings] = {}
    all_jobs: list[Job] = []
    # A job also builds the shards of the parts with a lower identity. All runs lock in that order, so none deadlocks.
    for encoder in sorted(profile_artifacts, key=lambda part: part.identity):
        profile: EncoderProfile = json.loads((profile_artifacts[encoder].directory / PROFILE_FILE).read_bytes())
        jobs = {split: [create_job(shard, encoder, profile) for shard in shards[split]] for split in shards}
        # Training occupies one worker, so the others can embed the splits that it does not read meanwhile.
        for split, split_jobs in jobs.items():
            for job in split_jobs:
                job.is_deferrable = split not in TRAINING_SPLITS
        embeddings[encoder] = Embeddings(encoder, profile, ShardArtifacts.from_jobs(jobs))
        all_jobs = [*itertools.chain.from_iterable(jobs.values()), *all_jobs]
    context.build_jobs(f"embed {name}", all_jobs)
    return [embeddings[encoder] for encoder in profile_artifacts]


def _concatenate_embeddings(
    context: PipelineContext, shards: ShardsBySplit, encoder: EncoderRef, parts: Sequence[Embeddings]
) -> Embeddings:
    name, profile = encoder.spec.name, _combine_profiles([part.profile for part in parts])
    # Only base training clips determine the scaling, so it contains no information about the queries.
    scaling = SCALE.create_job(context.store, name, parts=[part.shards.by_split["base-train"][0] for part in parts])
    context.build_jobs(f"scale {name}", [scaling])

    def create_job(split: str, index: int, shard: Shard) -> Job:
        part_shards = [part.shards.by_split[split][index] for part in parts]
        job = CONCATENATE.create_job(context.store, shard.label, parts=part_shards, scaling=scaling.output)
        job.stored_bytes = FLOAT32_BYTES * shard.clip_count * profile["dimensions"]
        return job

    jobs = {split: [create_job(split, *item) for item in enumerate(shards[split])] for split in shards}
    spec = replace(encoder.spec, trained=scaling.output.directory / TRAINED_WEIGHTS)
    scaled_encoder = replace(encoder, spec=spec, artifact=scaling.output)
    return Embeddings(scaled_encoder, profile, build_shard_jobs(context, f"concatenate {name}", jobs))


def _combine_profiles(profiles: Sequence[EncoderProfile]) -> EncoderProfile:
    cosines = [profile["standardised_cosine"] for profile in profiles if profile["standardised_cosine"] is not None]
    speeds = [profile["clips_per_second"] for profile in profiles]
    return EncoderProfile(
        precision="+".join(dict.fromkeys(profile["precision"] for profile in profiles)),
        standardised_cosine=min(cosines, default=None),
        parameters=sum(profile["parameters"] for profile in profiles),
        dimensions=sum(profile["dimensions"] for profile in profiles),
        clips_per_second=round(1 / sum(1 / speed for speed in speeds), 1) if all(speeds) else 0.0,
        device="+".join(dict.fromkeys(profile["device"] for profile in profiles)),
    )
