"""The stages that train on the base classes: a head on a frozen encoder, or a trainable encoder end to end."""

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fsl.config.method_registry import get_method_info
from fsl.config.training import TrainingConfig
from fsl.core.splits import TRAINING_SPLITS
from fsl.encoders.spec import TRAINED_WEIGHTS, load_encoder
from fsl.files.hashing import compute_digest
from fsl.mixing.clipset import ClipSet
from fsl.sources.classes import split_base_classes
from fsl.store import schemas
from fsl.store.artifacts import read_recorded_hash
from fsl.store.sharded_array import ShardedArray, write_shard
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.embed import Embeddings, ShardArtifacts, build_embeddings, build_shard_jobs
from tasks.job import Job
from tasks.plan import Dataset
from tasks.shards import Shard, ShardsBySplit, render_plan_clips
from tasks.stage import JobPaths, PipelineContext, Stage
from tasks.weights import EncoderRef

SPECTROGRAMS_VERSION, TRAIN_VERSION = 1, 2
FLOAT16_BYTES = 2


@dataclass(frozen=True)
class ModelVariant:
    """A way to train the base classifier.

    Attributes:
        name: `full`, `half` (on half of the base classes) or `softmax` (single-label).
        classes: The class names of `base`, `novel-val` and `novel-test`, and for `half` those of `held-out`.
    """

    name: str
    classes: dict[str, tuple[str, ...]]

    @property
    def is_single_label(self) -> bool:
        """Whether the classifier is trained with a softmax."""
        return self.name == "softmax"


@dataclass(frozen=True)
class TrainedModel:
    """The base classifier in `artifact`, with its `embeddings`, and its `spectrograms` if its encoder is trainable."""

    variant: ModelVariant
    artifact: ArtifactRef
    embeddings: Embeddings
    spectrograms: ShardArtifacts

    @property
    def encoder_name(self) -> str:
        """The encoder's name in the experiment."""
        return self.embeddings.encoder.spec.name


def write_spectrograms(paths: JobPaths, *, shard: Shard, encoder: EncoderRef) -> None:
    """Render the clips of `shard`, and write the inputs of the first trainable layer of `encoder`."""
    from fsl.encoders.base import compute_network_inputs

    network = load_encoder(encoder.spec, "cpu")
    plan = shard.read_plan()
    clips = render_plan_clips(shard.renderer_spec, plan, network.rate)
    write_shard(paths.output_directory, plan.clips.clip_id.to_numpy(), compute_network_inputs(network, clips))


def write_model(
    paths: JobPaths,
    *,
    encoder: EncoderRef,
    shards: Sequence[ArtifactRef],
    plans: Sequence[ArtifactRef],
    classes: Sequence[str],
    held_out_classes: Sequence[str],
    is_single_label: bool,
    config: TrainingConfig,
    device: Unkeyed[str],
) -> None:
    """Train a base classifier, and write it with its learning curve.

    Args:
        paths: The scratch directory holds the checkpoint.
        encoder: It is trained too if it is trainable.
        shards: The clips' embeddings, or their spectrograms if `encoder` is trainable.
        plans: The training plan and the validation plan, of which only the labels are read.
        classes: The classifier's classes.
        held_out_classes: Clips that contain any of these are excluded.
        is_single_label: Train with a softmax.
        config: The optimization settings.
        device: `cpu` or `cuda`.
    """
    from fsl.training.base import train_base_model
    from fsl.training.model import save_weights

    training, validation = (
        ClipSet.from_plans([plan.directory], classes, excluded_classes=held_out_classes) for plan in plans
    )
    trained_encoder, classifier, curve = train_base_model(
        encoder.spec,
        ShardedArray([shard.directory for shard in shards]),
        training,
        validation,
        config,
        single_label=is_single_label,
        device=device.value,
        checkpoint=paths.scratch_directory / "checkpoint",
    )
    if trained_encoder:
        save_weights(trained_encoder, paths.output_directory / TRAINED_WEIGHTS)
    elif encoder.parts and encoder.spec.trained:
        # A model that is taught from this run needs the parts' scaling to reproduce the embeddings.
        shutil.copyfile(encoder.spec.trained, paths.output_directory / TRAINED_WEIGHTS)
    classifier.write_model_file(paths.output_directory)
    schemas.CURVES.write_rows(curve, paths.output_directory)


SPECTROGRAMS = Stage("inputs", "inputs", SPECTROGRAMS_VERSION, write_spectrograms)
TRAIN = Stage("train", "model", TRAIN_VERSION, write_model)


def build_models(
    context: PipelineContext, dataset: Dataset, shards: ShardsBySplit, encoders: Sequence[EncoderRef]
) -> list[TrainedModel]:
    """Embed `shards`, and train each variant that the methods need on each of `encoders`, in order of encoder."""
    variant_names = dict.fromkeys(get_method_info(name).variant for name in context.experiment.methods)
    variants = [_create_variant(context, dataset, name) for name in variant_names]
    # Frozen encoders are first, so that one that fails to load does so before any long training.
    frozen_embeddings = build_embeddings(
        context, shards, [encoder for encoder in encoders if not encoder.spec.info.trainable]
    )
    models = _train_encoders(
        context, shards, variants, [encoder for encoder in encoders if encoder.spec.info.trainable]
    )
    head_jobs = []
    for variant, embeddings in itertools.product(variants, frozen_embeddings):
        job = _create_training_job(context, shards, variant, embeddings.encoder, embeddings.shards)
        head_jobs.append(job)
        models.append(TrainedModel(variant, job.output, embeddings, ShardArtifacts({})))
    context.build_jobs("train", head_jobs)
    return sorted(models, key=lambda model: context.experiment.encoders.index(model.encoder_name))


def _create_variant(context: PipelineContext, dataset: Dataset, name: str) -> ModelVariant:
    classes = dict(dataset.catalog.classes)
    if name == "half":
        classes["base"], classes["held-out"] = split_base_classes(classes["base"], context.experiment.classes.seed)
    return ModelVariant(name, classes)


def _train_encoders(
    context: PipelineContext, shards: ShardsBySplit, variants: Sequence[ModelVariant], encoders: Sequence[EncoderRef]
) -> list[TrainedModel]:
    """Train each of `encoders` end to end as each of `variants`, then embed `shards` with the result."""
    spectrograms = {encoder: _build_spectrograms(context, shards, encoder) for encoder in encoders}
    pairs = list(itertools.product(variants, encoders))
    jobs = [
        _create_training_job(context, shards, variant, encoder, spectrograms[encoder]) for variant, encoder in pairs
    ]
    context.build_jobs("train encoders", jobs)
    trained_encoders = [_attach_weights(encoder, job.output) for (_, encoder), job in zip(pairs, jobs, strict=True)]
    all_embeddings = build_embeddings(context, shards, trained_encoders)
    return [
        TrainedModel(variant, job.output, embeddings, spectrograms[encoder])
        for (variant, encoder), job, embeddings in zip(pairs, jobs, all_embeddings, strict=True)
    ]


def _build_spectrograms(context: PipelineContext, shards: ShardsBySplit, encoder: EncoderRef) -> ShardArtifacts:
    experiment = context.experiment

    def create_job(shard: Shard) -> Job:
        job = SPECTROGRAMS.create_job(context.store, shard.label, shard=shard, encoder=encoder)
        value_count = shard.clip_count * experiment.clip_seconds * encoder.spec.info.input_values
        job.stored_bytes = round(FLOAT16_BYTES * value_count)
        return job

    needs_all_splits = any(get_method_info(name).trains_encoder for name in experiment.methods)
    jobs = {split: list(map(create_job, shards[split])) for split in (shards if needs_all_splits else TRAINING_SPLITS)}
    return build_shard_jobs(context, f"inputs {encoder.spec.name}", jobs)


def _attach_weights(encoder: EncoderRef, model: ArtifactRef) -> EncoderRef:
    """Return a reference to `encoder` with the trained weights in `model`."""
    weights_path = model.directory / TRAINED_WEIGHTS
    spec = replace(encoder.spec, trained=weights_path, weights_hash=read_recorded_hash(weights_path))
    return replace(encoder, spec=spec, artifact=model)


def _create_training_job(
    context: PipelineContext, shards: ShardsBySplit, variant: ModelVariant, encoder: EncoderRef, inputs: ShardArtifacts
) -> Job:
    name = encoder.spec.name
    label_plans = [
        shards[split][0].plan.narrow_identity(compute_digest([shard.labels_digest for shard in shards[split]]))
        for split in TRAINING_SPLITS
    ]
    job = TRAIN.create_job(
        context.store,
        name if variant.name == "full" else f"{name} ({variant.name})",
        encoder=encoder,
        shards=inputs.select_splits(TRAINING_SPLITS),
        plans=label_plans,
        classes=variant.classes["base"],
        held_out_classes=variant.classes.get("held-out", ()),
        is_single_label=variant.is_single_label,
        config=context.experiment.training,
        device=Unkeyed(context.device),
    )
    return job.set_gpu_share(context.device)
