"""Loading a finished run's base model, embeddings and plans from the store."""

from fsl.config.encoder_registry import get_encoder_info
from fsl.encoders.spec import EncoderSpec
from fsl.errors import ShotcallerError
from fsl.methods.context import MethodContext
from fsl.runs import Run
from fsl.runs.reproduction import locate_artifact
from fsl.store.sharded_array import ShardedArray
from fsl.training.model import BaseClassifier


def load_run_context(run: Run) -> MethodContext:
    """Return the context that `run`'s methods had on its first encoder."""
    encoder = run.experiment.encoders[0]
    if encoder not in run.record["models"]:
        raise ShotcallerError(f"The run {run.id} has no base model on '{encoder}'.")
    artifacts = run.record["models"][encoder]
    plans = {split: locate_artifact(run, name) for split, name in run.record["plans"].items()}
    model_directory = locate_artifact(run, artifacts["model"])
    shards = [locate_artifact(run, name) for name in artifacts["embeddings"]]
    spec = EncoderSpec(encoder, get_encoder_info(encoder))
    return MethodContext(
        BaseClassifier.from_directory(model_directory), spec, ShardedArray(shards), plans, run.record["classes"]
    )
