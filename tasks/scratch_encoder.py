"""The inputs of a method that trains its own encoder from scratch, as `protonet.encoder` selects."""

from dataclasses import replace

from fsl.config.encoder_registry import get_encoder_info
from fsl.config.methods import ProtonetConfig
from fsl.encoders.spec import EncoderSpec
from fsl.methods.spec import MethodSpec
from tasks.embed import ShardArtifacts
from tasks.job import Job
from tasks.plan import Dataset
from tasks.shards import list_shards
from tasks.stage import PipelineContext
from tasks.train import SPECTROGRAMS, TrainedModel
from tasks.weights import EncoderRef


def attach_scratch_encoder(
    context: PipelineContext, dataset: Dataset, model: TrainedModel, method: MethodSpec
) -> tuple[TrainedModel, list[Job]]:
    """Return `model` with the encoder and spectrograms that `method` trains on, and the jobs that write those.

    For a method that uses the run's encoder, this is `model` itself and no jobs.
    """
    if not isinstance(method.options, ProtonetConfig) or method.options.encoder == "run":
        return model, []
    encoder = EncoderRef(EncoderSpec(method.options.encoder, get_encoder_info(method.options.encoder)))
    jobs = {
        split: [SPECTROGRAMS.create_job(context.store, shard.label, shard=shard, encoder=encoder) for shard in shards]
        for split, shards in list_shards(dataset).items()
    }
    spectrograms = ShardArtifacts({split: [job.output for job in split_jobs] for split, split_jobs in jobs.items()})
    scratch_model = replace(model, embeddings=replace(model.embeddings, encoder=encoder), spectrograms=spectrograms)
    return scratch_model, [job for split_jobs in jobs.values() for job in split_jobs]
