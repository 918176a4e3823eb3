"""The order of the stages. This module imports no Prefect, so it also serves the dry run and a fully cached run."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from fsl.config.schema import Experiment
from fsl.config.tagger import TAGGER
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.methods.spec import resolve_method
from fsl.mixing.render import require_renderer
from fsl.runs.record import EncoderRecord, ModelRecord, RunDetails, SourcesRecord, StageRecord
from fsl.sources.catalog_report import get_general_reasons
from fsl.sources.intervals import SOURCE_KEY
from fsl.store import schemas
from fsl.store.artifacts import Store
from fsl.store.attempts import Attempt
from tasks.catalog import Catalog, make_catalog
from tasks.cell_inputs import CellInputs, list_cell_inputs
from tasks.evaluate import evaluate_grid
from tasks.job import Job
from tasks.plan import build_plans
from tasks.results import gather_results
from tasks.sessions import build_sessions, plan_sessions
from tasks.shards import list_shards
from tasks.sources import list_source
from tasks.stage import PipelineContext
from tasks.support import build_support
from tasks.tagger import TaggerResults, download_tagger_weights, evaluate_tagger
from tasks.train import TrainedModel, build_models
from tasks.weights import resolve_encoders

# Takes a stage's name, its cached jobs and its missing jobs, and builds the missing artifacts.
# It may delay deferrable jobs until its next call, which then returns the seconds to count for the previous stage.
type Builder = Callable[[str, Sequence[Job], Sequence[Job]], float | None]


class NotCachedError(Exception):
    """Stops a pipeline at a stage that has missing artifacts. Its argument is the stage's name."""


def require_cached(stage_name: str, cached_jobs: Sequence[Job], missing_jobs: Sequence[Job]) -> None:
    """A `Builder` that builds nothing, and raises `NotCachedError` if there are `missing_jobs`."""
    if missing_jobs:
        raise NotCachedError(stage_name)


class Pipeline:
    """One execution of the stages of an experiment.

    Args:
        experiment: The configuration.
        home: The directory of the store.
        device: `cpu` or `cuda`.
        builder: Runs each stage's jobs.
        warn: Called with each warning about the source.
        attempt: Records the current stage, and claims each artifact against pruning.
        allowed_modules: The MODULE names of `hear:MODULE` and `py:MODULE` whose code may run, in addition to the
            allowlists in the environment variables.

    Attributes:
        cell_inputs: What each cell was evaluated from, once `run` has evaluated the grid.
    """

    def __init__(
        self,
        experiment: Experiment,
        home: Path,
        device: str,
        builder: Builder,
        *,
        warn: Callable[[str], object] = lambda message: None,
        attempt: Attempt | None = None,
        allowed_modules: Collection[str] = (),
    ) -> None:
        self._context = PipelineContext(experiment, Store(home), device, self._build_jobs, allowed_modules)
        self._builder = builder
        self._warn = warn
        self._attempt = attempt
        self._stage_records: list[StageRecord] = []
        self._artifact_names: list[str] = []
        self._deferrable_job_names: set[str] = set()
        self.cell_inputs: list[CellInputs] = []

    def run(self, *, dataset_only: bool = False) -> tuple[Path, RunDetails]:
        """Build every artifact, or only the plans if `dataset_only`. Return the last two arguments of `publish_run`."""
        context, experiment = self._context, self._context.experiment
        method_names = () if dataset_only else experiment.methods
        methods = [resolve_method(name, experiment, context.allowed_modules) for name in method_names if name != TAGGER]
        if methods:
            require_renderer(experiment.mix.renderer)
        encoders = resolve_encoders(context) if methods else []
        tagger_weights = download_tagger_weights(context) if TAGGER in method_names else None
        catalog = make_catalog(context, list_source(context), self._warn)
        self._warn_about_missing_clips(catalog)
        if not catalog.classes["base"]:
            # Annotated recordings with too few classes, which the catalog has reported.
            methods, encoders = [], []
        session_groups = plan_sessions(context, catalog)
        dataset = build_plans(context, catalog)
        replay_counts = dataset.read_replay_counts()
        self._warn_about_replay(replay_counts)
        draws = build_support(context, dataset, self._warn) if methods else {}
        shards = list_shards(dataset)
        models = build_models(context, dataset, shards, encoders)
        cells = evaluate_grid(context, dataset, draws, models, methods)
        self.cell_inputs = list_cell_inputs(context, dataset, draws, models, methods, cells)
        sessions = build_sessions(context, catalog, session_groups, self.cell_inputs)
        tagger = None if tagger_weights is None else self._run_tagger(catalog, tagger_weights, is_required=not cells)
        results = gather_results(
            context, dataset, draws, models, cells, sessions=sessions, tagger_cells=tagger.cells if tagger else ()
        )
        first_variant_models = [model for model in models if model.variant == models[0].variant]
        details = RunDetails(
            device=context.device,
            sources=_describe_sources(catalog, replay_counts, context.store.home),
            classes={role: list(names) for role, names in catalog.classes.items()},
            clips={split: sum(shard.clip_count for shard in shards[split]) for split in shards},
            encoders={model.encoder_name: _describe_encoder(model) for model in first_variant_models},
            plans={split: plan.name for split, plan in dataset.plans.items()},
            models={model.encoder_name: _describe_model(model) for model in models if model.variant.name == "full"},
            stages=self._stage_records,
            artifacts=self._artifact_names,
        )
        if tagger:
            details["tagger"] = tagger.record
        return results.directory, details

    def _run_tagger(self, catalog: Catalog, weights_sha256: str, *, is_required: bool) -> TaggerResults | None:
        """Evaluate the method `tagger`. With `is_required`, raise if it can score no class."""
        assert catalog.annotated, "the config rejects the method on other sources"
        labels = catalog.classes["novel-test"]
        results = evaluate_tagger(self._context, catalog.annotated, labels, weights_sha256, self._warn)
        if is_required and not results:
            size = min(self._context.experiment.support.sizes)
            raise ShotcallerError(
                f"No test class has anything left to score after {size} support example(s). Lower support.sizes. "
                "To count annotations instead of recordings, set evaluation.protocols=first-n."
            )
        return results

    def _build_jobs(self, stage_name: str, jobs: Sequence[Job]) -> None:
        if not jobs:
            return
        start_time = time.monotonic()
        distinct_jobs = list({job.name: job for job in jobs}.values())
        artifact_names = [job.name for job in distinct_jobs if job.in_store]
        self._artifact_names += artifact_names
        if self._attempt:
            self._attempt.claim_artifacts(artifact_names)
            self._attempt.update_details(stage=stage_name)
        cached_jobs: list[Job] = []
        missing_jobs: list[Job] = []
        for job in distinct_jobs:
            # A job that an earlier stage has deferred is not built yet, but is that stage's to compute.
            is_cached = job.name in self._deferrable_job_names or job.is_built
            (cached_jobs if is_cached else missing_jobs).append(job)
        self._deferrable_job_names.update(job.name for job in missing_jobs if job.is_deferrable)
        if deferred_seconds := self._builder(stage_name, cached_jobs, missing_jobs):
            self._stage_records[-1]["seconds"] = round(self._stage_records[-1]["seconds"] + deferred_seconds, 3)
            start_time += deferred_seconds
        self._stage_records.append(
            StageRecord(
                name=stage_name,
                seconds=round(time.monotonic() - start_time, 3),
                cached=not missing_jobs,
                tasks=len(distinct_jobs),
                computed=len(missing_jobs),
            )
        )

    def _warn_about_missing_clips(self, catalog: Catalog) -> None:
        if missing_counts := catalog.listing.missing:
            by_class = format_truncated_list(f"{label} {count:,}" for label, count in missing_counts.items())
            self._warn(f"Listed clips that are not in {catalog.listing.root}, by class: {by_class}")

    def _warn_about_replay(self, replay_counts: dict[str, dict[str, int]]) -> None:
        if not replay_counts:
            return
        totals: Counter[str] = sum(map(Counter, replay_counts.values()), Counter())
        self._warn(
            "The published labels are used. Shotcaller's labelling rule differs on "
            f"{totals['labelled_otherwise_by_our_rule']:,} of {totals['clips']:,} clips."
        )
        if reverb_count := totals["reverb_not_replayed"]:
            self._warn(f"{reverb_count:,} JAMS files specify reverb, which is not replayed.")


def _describe_sources(catalog: Catalog, replay_counts: dict[str, dict[str, int]], home: Path) -> SourcesRecord:
    listing = catalog.listing
    left_out = schemas.LEFT_OUT.read_rows(catalog.artifact.directory)
    is_in_store = listing.root.is_relative_to(home / "store")
    return SourcesRecord(
        root=str(listing.root.relative_to(home) if is_in_store else listing.root),
        filter=listing.steps,
        missing_by_class=listing.missing,
        listed=len(listing.files.drop_duplicates(SOURCE_KEY)) + len(listing.excluded),
        used=catalog.table.source_id.nunique(),
        left_out=len(left_out),
        left_out_reasons={reason: int(count) for reason, count in get_general_reasons(left_out).value_counts().items()},
        partly_decoded=catalog.table.dropna(subset="decode_loss").path.nunique(),
        grouping=catalog.grouping,
        notices=list(listing.notices),
        replay=replay_counts,
    )


def _describe_model(model: TrainedModel) -> ModelRecord:
    shard_names = [shard.name for shards in model.embeddings.shards.by_split.values() for shard in shards]
    return ModelRecord(model=model.artifact.name, embeddings=shard_names)


def _describe_encoder(model: TrainedModel) -> EncoderRecord:
    spec = model.embeddings.encoder.spec
    return {
        "weights_sha256": spec.weights_hash,
        "weight_files": spec.weight_file_hashes,
        "version": spec.info.version,
        "pretraining": spec.pretraining,
        "caution": spec.warning,
        **model.embeddings.profile,
    }
