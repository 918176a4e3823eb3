"""The stage that downloads every encoder's weights, before any long computation."""

from dataclasses import dataclass, replace

from fsl.config.encoder_registry import get_encoder_info, list_encoder_parts
from fsl.encoders import hub
from fsl.encoders.spec import EncoderSpec
from fsl.encoders.weights import (
    WEIGHTS_VERSION,
    concatenate_specs,
    get_published_weights,
    resolve_encoder,
    write_weights,
)
from fsl.files.downloads import Download
from fsl.files.user_modules import is_allowlisted
from fsl.store.artifacts import Store
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.job import Job
from tasks.stage import JobPaths, PipelineContext, Stage

HUB_VERSION = 1
# The estimate of a dry run, which makes no request. It is twice the size of Whisper's tiny model.
TYPICAL_MODEL_BYTES = 300_000_000


@dataclass(frozen=True)
class EncoderRef:
    """A reference to an encoder, as an argument of a stage.

    Attributes:
        spec: What loads it.
        artifact: The output of the job that downloaded or trained its weights, if there was one.
        parts: The encoders that `a+b` concatenates.
    """

    spec: EncoderSpec
    artifact: ArtifactRef | None = None
    parts: tuple[EncoderRef, ...] = ()

    @property
    def identity(self) -> str:
        """A digest of the encoder's code version and weights."""
        return self.spec.identity


class HubJob(Job):
    """A download of `model_name` into Hugging Face's own cache, which users share between projects."""

    in_store = False

    def __init__(self, store: Store, model_name: str) -> None:
        super().__init__(store, "weights", model_name, (HUB_VERSION, model_name))
        self._is_trusted = is_allowlisted(hub.TRUSTED_MODELS_VARIABLE, model_name)
        self.download_bytes = TYPICAL_MODEL_BYTES

    @property
    def is_built(self) -> bool:
        """Whether the model is on this machine."""
        return hub.find_local_model(self.label, trusted=self._is_trusted) is not None

    def run(self) -> None:
        """Download the model, unless it is on this machine."""
        if not self.is_built:
            hub.download_model(self.label, trusted=self._is_trusted)


def write_published_weights(paths: JobPaths, url: str, download: Unkeyed[Download], encoder_name: Unkeyed[str]) -> None:
    """Download the weights at `url`. `download` has their file name and checksum, and `encoder_name` is for errors."""
    write_weights(
        paths.output_directory,
        name=encoder_name.value,
        download=replace(download.value, url=url),
        scratch=paths.scratch_directory,
    )


# Its key equals that of `get_weights_key`, so flows and `obtain_encoder` share one download.
WEIGHTS = Stage("weights", "weights", WEIGHTS_VERSION, write_published_weights)


def resolve_encoders(context: PipelineContext) -> list[EncoderRef]:
    """Return the experiment's encoders, after downloading their weights. In a dry run, weights may be absent."""
    part_names = list_encoder_parts(context.experiment.encoders)
    jobs = {name: job for name in part_names if (job := _create_download_job(context, name))}
    context.build_jobs("weights", list(jobs.values()))
    encoders = {name: _resolve_encoder_ref(context, name, jobs.get(name)) for name in part_names}
    for name in context.experiment.encoders:
        if parts := tuple(encoders[part_name] for part_name in get_encoder_info(name).parts):
            spec = concatenate_specs(name, [part.spec for part in parts], context.experiment.mix.rate)
            encoders[name] = EncoderRef(spec, parts=parts)
    return [encoders[name] for name in context.experiment.encoders]


def _create_download_job(context: PipelineContext, encoder_name: str) -> Job | None:
    info = get_encoder_info(encoder_name)
    if info.origin == "hub":
        hub_job = HubJob(context.store, hub.get_model_id(info))
        return None if hub_job.is_built else hub_job
    if info.origin != "published" or encoder_name in context.experiment.weights:
        return None
    download = get_published_weights(info)
    job = WEIGHTS.create_job(context.store, download.name, download.url, Unkeyed(download), Unkeyed(encoder_name))
    job.download_bytes = job.stored_bytes = download.approximate_bytes
    return job


def _resolve_encoder_ref(context: PipelineContext, name: str, download_job: Job | None) -> EncoderRef:
    if download_job and not download_job.is_built:
        return EncoderRef(EncoderSpec(name, get_encoder_info(name)))
    weights_path = context.experiment.weights.get(name)
    if download_job and download_job.in_store:
        weights_path = download_job.output.directory
    spec = resolve_encoder(
        name,
        context.store,
        weights_path,
        allowed_modules=context.allowed_modules,
        sample_rate=context.experiment.mix.rate,
    )
    return EncoderRef(spec, download_job.output if download_job else None)
