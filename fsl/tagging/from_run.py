"""Creating a model with a finished run's base classes."""

from safetensors.torch import load_file

from fsl.encoders.spec import TRAINED_WEIGHTS
from fsl.errors import ShotcallerError, format_suggestion
from fsl.runs import Run
from fsl.runs.reproduction import locate_artifact
from fsl.tagging.model import TaughtModel
from fsl.tagging.run_classifier import RunClassifier, RunMetadata
from fsl.training.model import BaseClassifier


def model_from_run(run: Run, encoder: str | None = None) -> TaughtModel:
    """Return a model with the base classifier on `encoder`, by default the run's with the best base F-measure."""
    experiment, models = run.experiment, run.record["models"]
    if experiment.mix.unmixed or experiment.source.kind == "annotated" or not models:
        raise ShotcallerError(f"The run {run.id} has no base classifier trained on mixtures. Leave out --from-run.")
    if experiment.mix.time_expansion != 1:
        raise ShotcallerError(f"The run {run.id} has mix.time_expansion, which tag can't apply. Leave out --from-run.")
    encoder = encoder or _select_best_encoder(run)
    if encoder not in models:
        raise ShotcallerError(
            f"The run {run.id} has no base classifier on {encoder!r}. {format_suggestion(encoder, models)}"
        )
    directory = locate_artifact(run, models[encoder]["model"])
    states = {"base": BaseClassifier.from_directory(directory).state_dict()}
    if (directory / TRAINED_WEIGHTS).exists():
        states["encoder"] = load_file(directory / TRAINED_WEIGHTS)
    metadata: RunMetadata = {
        "run": run.id,
        "encoder": encoder,
        "weights": str(experiment.weights.get(encoder, "")),
        "weights_sha256": run.record["encoders"][encoder]["weights_sha256"],
        "encoder_version": run.record["encoders"][encoder].get("version", 1),
        "rate": experiment.mix.rate,
        "clip_seconds": float(run.clips.seconds.iloc[0]),
        "background_lufs": experiment.mix.background_lufs,
        "base_classes": list(run.record["classes"]["base"]),
        "cautions": ["This model's base classes are synthetic sounds."] * experiment.synthetic,
    }
    tensors = {f"{prefix}.{name}": value for prefix, state in states.items() for name, value in state.items()}
    return TaughtModel(run_classifier=RunClassifier(metadata, tensors, run.home))


def _select_best_encoder(run: Run) -> str:
    rows = run.summary.query("classes == 'base' and stratum == 'all' and metric == 'f_measure'")
    return str(rows[rows.encoder.isin(run.record["models"])].groupby("encoder")["mean"].mean().idxmax())
