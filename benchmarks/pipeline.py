"""Time `shotcaller run` from an empty home against the baseline pipeline, with the same encoder and cores.

If the encoder runs in bfloat16, both sides are timed again in float32, which is all that many CPUs have.
It also times the embedding stage on one worker and on two, after they have started and loaded the encoder.
"""

import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

from benchmarks.audio_fixtures import add_source_options, get_source_overrides
from benchmarks.baseline_pipeline import run_baseline_pipeline
from benchmarks.process_monitor import measure_run
from benchmarks.timing import time_call
from flows.pipeline import Pipeline
from flows.service.workers import Workers
from fsl.config.loading import load_experiment
from fsl.encoders.weights import resolve_encoder
from fsl.machine import Machine, get_default_worker_count
from fsl.mixing.render import require_renderer
from fsl.runs import Run
from fsl.store import schemas
from fsl.store.artifacts import Store
from tasks.job import Job

# About a fifth of the `esc50` preset. DFSL is omitted, because it would be the same torch code on both sides.
SETTINGS = [
    "mix.soundscapes={base_train=2000, base_val=1000, base_test=2000, novel_val=1000, novel_test=2000}",
    "methods=prototype,logistic",
    "training={max_steps=1000, validate_every=250}",
    "logistic.negatives=500",
    "support={sizes=[5, 10], conditions=['mono', 'poly']}",
    "evaluation={episodes=40, validation_episodes=1}",
]
MAX_F_DIFFERENCE = 0.03


class Comparison(TypedDict):
    """Wall times in seconds at one `precision` of the encoder, and the largest difference in novel F-measure."""

    precision: str
    product_seconds: float
    product_stages: dict[str, float]
    baseline_seconds: float
    baseline_stages: dict[str, float]
    largest_f_difference: float
    ratio: float


def add_options(parser: ArgumentParser) -> None:
    """Add the options that select the source audio to `parser`."""
    add_source_options(parser)


def run_benchmark(options: Namespace) -> dict[str, object]:
    """Return the comparison at the default precision, and under `float32` the one with both sides in float32."""
    require_renderer("scaper")
    settings = [*SETTINGS, *get_source_overrides(options)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        run, default = _compare_pipelines(settings, Path(temporary_directory, "default"))
        one_worker_seconds, two_worker_seconds = (_time_embedding(run, workers) for workers in (1, 2))
        float32 = default
        if default["precision"] != "float32":
            float32_settings = [*settings, "embedding.precision=float32"]
            _, float32 = _compare_pipelines(float32_settings, Path(temporary_directory, "float32"))
        return {
            "source": run.experiment.source.kind,
            "clips": sum(run.record["clips"].values()),
            "embedding_seconds": {
                "one_worker": one_worker_seconds,
                "two_workers": two_worker_seconds,
                "ratio": one_worker_seconds / two_worker_seconds,
            },
            "float32": float32,
            "agrees": max(default["largest_f_difference"], float32["largest_f_difference"]) < MAX_F_DIFFERENCE,
            **default,
        }


def _compare_pipelines(settings: Sequence[str], output_directory: Path) -> tuple[Run, Comparison]:
    """Run the product and then the baseline with `settings`, in the new `output_directory`."""
    baseline_directory = output_directory / "baseline"
    baseline_directory.mkdir(parents=True)
    # This downloads any weights before timing starts.
    spec = resolve_encoder(load_experiment("folder", settings).encoders[0], Store(baseline_directory))
    product = measure_run("folder", settings, output_directory / "home")
    run = product.run
    baseline_stages, scores = run_baseline_pipeline(run, spec, baseline_directory, get_default_worker_count())
    filters = schemas.build_filters(classes="novel", stratum="all", metric="f_measure")
    paired_scores = scores.merge(run.read_table(schemas.SUMMARY, filters=filters))
    return run, Comparison(
        precision=run.record["encoders"][spec.name]["precision"],
        product_seconds=product.seconds,
        product_stages={stage["name"]: stage["seconds"] for stage in run.record["stages"]},
        baseline_seconds=sum(baseline_stages.values()),
        baseline_stages=baseline_stages,
        largest_f_difference=float((paired_scores.plain - paired_scores["mean"]).abs().max()),
        ratio=sum(baseline_stages.values()) / product.seconds,
    )


def _time_embedding(finished_run: Run, worker_count: int) -> float:
    """Return the seconds that `worker_count` workers take to recompute the embeddings of `finished_run`."""
    home = finished_run.home
    shard_jobs: list[Job] = []

    def collect_jobs(stage_name: str, cached_jobs: Sequence[Job], missing_jobs: Sequence[Job]) -> None:
        if stage_name.startswith("embed"):
            shard_jobs.extend(cached_jobs)

    Pipeline(finished_run.experiment, home, "cpu", collect_jobs).run()
    with Workers(Machine(home, worker_count, "cpu")) as workers, ThreadPoolExecutor(worker_count + 1) as threads:

        def time_rebuild(jobs: Sequence[Job]) -> float:
            for job in jobs:
                job.store.remove_artifact(job.output.directory)
            return time_call(lambda: list(threads.map(workers.run_job, jobs)))[0]

        workers.count_slots()
        time_rebuild(shard_jobs[:worker_count])
        return time_rebuild(shard_jobs)
