"""Forecasting what a run would download, compute or reuse, without running any job."""

import shutil
from collections.abc import Collection, Sequence
from typing import Literal, TypedDict

import pandas as pd

from flows.pipeline import NotCachedError, Pipeline
from fsl.analysis.summary_table import format_aligned_table
from fsl.config.encoder_registry import get_encoder_info
from fsl.config.method_registry import get_method_info
from fsl.config.schema import Experiment
from fsl.config.tagger import TAGGER
from fsl.core.devices import get_local_device_type
from fsl.core.progress import format_byte_count
from fsl.core.splits import SPLITS
from fsl.machine import Machine
from tasks.embed import FLOAT32_BYTES
from tasks.job import Job
from tasks.train import FLOAT16_BYTES

# Later keys depend on the output of these stages, so the traversal stops at the first of them that is not cached.
BLOCKING_STAGES = (
    *("sources", "download", "unpack", "measure", "catalog", "plan", "train encoders", "profile"),
    "tagger draw",
)
TAGGER_STAGES = tuple(f"tagger {name}" for name in ("draw", "embed", "background", "teach", "tag", "score"))
DOWNLOAD_STAGES = ("download", "weights")
# Measured on the presets, and rounded up.
PLAN_BYTES_PER_SOUNDSCAPE = 250
COUNT_BYTES_PER_DETECTOR = 400
BYTES_PER_SESSION = 10_000
TYPICAL_CLASS_COUNT = 15
SOURCE_SECONDS = {"demo": 700, "esc50": 10_000, "fsd50k": 20_000, "fsd-mix": 20_000}
DECODED_BYTES_PER_SAMPLE = 2
# A checkpoint holds five copies of the weights, of which PANN has 80 million.
PANN_CHECKPOINT_BYTES = 1.6e9
SMALL_CHECKPOINT_BYTES = 1e8


class StageForecast(TypedDict):
    """A stage's total `tasks`, and those still `to_do`. Both are None if they depend on a stage that has not run."""

    name: str
    action: Literal["reuse", "download", "compute"]
    tasks: int | None
    to_do: int | None
    download_bytes: int
    stored_bytes: int


class Forecast(TypedDict):
    """The output of `--dry-run --json`. `needed_bytes` is the peak of additional disk usage."""

    stages: list[StageForecast]
    needed_bytes: int
    free_bytes: int
    notices: list[str]


def forecast_run(
    experiment: Experiment, machine: Machine, *, dataset_only: bool = False, allowed_modules: Collection[str] = ()
) -> Forecast:
    """Forecast `experiment` from the artifacts in `machine.home`. The options are those of `execute_pipeline`."""
    estimates = _estimate_stored_bytes(experiment)
    if dataset_only:
        estimates = {name: estimates[name] for name in ("decode", "catalog", "plan")} | {"results": estimates["plan"]}
    stages: list[StageForecast] = []
    notices: list[str] = []

    def record_stage(name: str, cached_jobs: Sequence[Job], missing_jobs: Sequence[Job]) -> None:
        stages.append(_forecast_known_stage(name, len(cached_jobs), missing_jobs, estimates.get(name, 0)))
        if missing_jobs and name in BLOCKING_STAGES:
            raise NotCachedError(name)

    device = get_local_device_type(machine)
    pipeline = Pipeline(
        experiment, machine.home, device, record_stage, warn=notices.append, allowed_modules=allowed_modules
    )
    try:
        pipeline.run(dataset_only=dataset_only)
    except NotCachedError:
        visited_names = {stage["name"] for stage in stages}
        stages += [_forecast_unknown_stage(name, estimates[name]) for name in estimates if name not in visited_names]
    stages.append(_forecast_unknown_stage("publish", estimates["results"]))
    existing_directory = next(path for path in (machine.home, *machine.home.parents) if path.exists())
    return Forecast(
        stages=stages,
        needed_bytes=_compute_peak_bytes(stages),
        free_bytes=shutil.disk_usage(existing_directory).free,
        notices=notices,
    )


def _forecast_known_stage(
    name: str, cached_count: int, missing_jobs: Sequence[Job], estimated_bytes: int
) -> StageForecast:
    task_count = cached_count + len(missing_jobs)
    missing_fraction = len(missing_jobs) / task_count
    missing_action: Literal["download", "compute"] = "download" if name in DOWNLOAD_STAGES else "compute"
    return StageForecast(
        name=name,
        action=missing_action if missing_jobs else "reuse",
        tasks=task_count,
        to_do=len(missing_jobs),
        download_bytes=sum(job.download_bytes for job in missing_jobs),
        stored_bytes=sum(job.stored_bytes for job in missing_jobs) or round(estimated_bytes * missing_fraction),
    )


def _forecast_unknown_stage(name: str, stored_bytes: int) -> StageForecast:
    return StageForecast(
        name=name, action="compute", tasks=None, to_do=None, download_bytes=0, stored_bytes=stored_bytes
    )


def _compute_peak_bytes(stages: Sequence[StageForecast]) -> int:
    """Return the peak disk usage. A downloaded archive is deleted at the end of its stage."""
    peak_bytes = total_bytes = 0
    for stage in stages:
        total_bytes += stage["stored_bytes"]
        peak_bytes = max(peak_bytes, total_bytes + stage["download_bytes"])
    return peak_bytes


def _estimate_counts(experiment: Experiment) -> tuple[float, float, float]:
    """Return the expected numbers of soundscapes, of clips, and of one-second base training and validation clips."""
    mix = experiment.mix
    if mix.unmixed or experiment.source.kind == "annotated":
        # Before its files are listed, only a published source's size is known.
        soundscape_count = round(SOURCE_SECONDS.get(experiment.source.kind, 0) / mix.unmixed_seconds)
        return soundscape_count, soundscape_count, soundscape_count * mix.unmixed_seconds
    clips_per_soundscape = mix.max_classes / sum(1 / count for count in range(1, mix.max_classes + 1))
    clips_per_soundscape *= (1 + mix.distractor_share) / (1 - mix.empty_share)
    soundscape_count = sum(map(mix.soundscapes.get_count, SPLITS))
    base_soundscape_count = mix.soundscapes.base_train + mix.soundscapes.base_val
    return (
        soundscape_count,
        clips_per_soundscape * soundscape_count,
        clips_per_soundscape * base_soundscape_count * mix.max_encoder_seconds,
    )


def _estimate_stored_bytes(experiment: Experiment) -> dict[str, int]:
    """Estimate each stage's stored bytes from the config alone, in the order of the stages."""
    soundscape_count, clip_count, base_clip_count = _estimate_counts(experiment)
    feature_count = experiment.training.features
    encoders = {name: get_encoder_info(name) for name in experiment.encoders}
    trainable = {name: info for name, info in encoders.items() if info.trainable}
    support, evaluation = experiment.support, experiment.evaluation
    cells_per_method = len(encoders) * len(evaluation.protocols) * len(support.sizes) * len(support.conditions)
    detector_count = cells_per_method * len(experiment.methods) * evaluation.episodes * TYPICAL_CLASS_COUNT
    episodic_method_count = sum(get_method_info(name).episodic for name in experiment.methods)
    plan_bytes = soundscape_count * PLAN_BYTES_PER_SOUNDSCAPE

    estimates: dict[str, float] = {
        "decode": DECODED_BYTES_PER_SAMPLE * experiment.mix.rate * SOURCE_SECONDS.get(experiment.source.kind, 0),
        "catalog": 0,
        "plan": plan_bytes,
        "support": 0,
    }
    for name, info in trainable.items():
        estimates[f"inputs {name}"] = FLOAT16_BYTES * base_clip_count * info.input_values
    if trainable:
        estimates["train encoders"] = sum(
            PANN_CHECKPOINT_BYTES if "pann" in name else SMALL_CHECKPOINT_BYTES for name in trainable
        )
    estimates["profile"] = 0
    for name, info in encoders.items():
        for stage in ("embed", "concatenate") if info.parts else ("embed",):
            estimates[f"{stage} {name}"] = FLOAT32_BYTES * clip_count * info.dimensions
    frozen_dimensions = sum(info.dimensions for info in encoders.values() if not info.trainable)
    estimates["train"] = FLOAT32_BYTES * frozen_dimensions * feature_count
    estimates["fit"] = FLOAT32_BYTES * feature_count**2 * cells_per_method * episodic_method_count
    estimates["evaluate"] = detector_count * COUNT_BYTES_PER_DETECTOR
    if evaluation.sessions:
        session_count = cells_per_method * len(experiment.methods) * (evaluation.sessions + 1)
        estimates["sessions"] = session_count * BYTES_PER_SESSION
    results_bytes = estimates["evaluate"] + plan_bytes
    if experiment.methods == (TAGGER,):
        estimates, results_bytes = {name: estimates[name] for name in ("decode", "catalog", "plan")}, plan_bytes
    # Their sizes depend on the recordings, which are not listed yet.
    estimates |= dict.fromkeys(TAGGER_STAGES if TAGGER in experiment.methods else (), 0) | {"results": results_bytes}
    return {name: round(byte_count) for name, byte_count in estimates.items()}


def format_forecast(forecast: Forecast) -> str:
    """Format `forecast` as its notices, a table of the stages, and a line on disk space."""
    # The last stage, `publish`, only adds to the disk usage.
    stages = forecast["stages"][:-1]
    rows = [
        {
            "stage": stage["name"],
            "action": stage["action"],
            "tasks to do": "?" if stage["tasks"] is None else f"{stage['to_do']} of {stage['tasks']}",
            "downloads": format_byte_count(stage["download_bytes"]) if stage["download_bytes"] else "",
            "stores": format_byte_count(stage["stored_bytes"]) if stage["stored_bytes"] else "",
        }
        for stage in stages
    ]
    lines = [*forecast["notices"], format_aligned_table(pd.DataFrame(rows))]
    if any(stage["tasks"] is None for stage in stages):
        lines.append("?: depends on a stage that has not run, so some of it may be reused.")
    needed_bytes, free_bytes = forecast["needed_bytes"], forecast["free_bytes"]
    disk_line = f"Needs about {format_byte_count(needed_bytes)} of disk; {format_byte_count(free_bytes)} is free."
    lines.append(disk_line if needed_bytes <= free_bytes else f"{disk_line} That is not enough.")
    return "\n".join(lines)
