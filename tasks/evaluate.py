"""The stages that fit and evaluate each cell of the grid: an encoder, method, protocol, support size and condition."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fsl.evaluation.support import Episodes
from fsl.methods.parameters import MethodParameters
from fsl.methods.spec import MethodSpec
from fsl.store import schemas
from fsl.store.schemas import CellKey
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.job import Job
from tasks.method_context import MethodContextSpec, create_context_spec, load_method_context
from tasks.plan import Dataset
from tasks.scratch_encoder import attach_scratch_encoder
from tasks.stage import JobPaths, PipelineContext, Stage
from tasks.support import CellEpisodes, DrawsBySplit
from tasks.train import TrainedModel

if TYPE_CHECKING:
    from fsl.methods.base import Learner
    from fsl.methods.context import Queries

VERSION = 4
STATE_FILE = "state.safetensors"


@dataclass(frozen=True)
class Cell:
    """The artifacts of the cell `key`. `fit` is None if its method is not fitted."""

    key: CellKey
    fit: ArtifactRef | None
    evaluation: ArtifactRef


@dataclass(frozen=True)
class PseudoNovelEpisodes:
    """Replaces a cell's validation episodes in a run that has no validation classes."""

    size: int
    condition: str
    episode_count: int


type ValidationEpisodes = CellEpisodes | PseudoNovelEpisodes


def write_fit(
    paths: JobPaths,
    *,
    context: MethodContextSpec,
    method: MethodSpec,
    episodes: ValidationEpisodes | Unkeyed[ValidationEpisodes],
    seed: int,
) -> None:
    """Fit `method` in `context`, and write its state, learning curve and tuning table.

    `episodes` are the cell's validation episodes. They are `Unkeyed` for a method that declares that it ignores them,
    so that all of its cells share one fit.
    """
    from fsl.training.model import write_tensors

    cell = episodes.value if isinstance(episodes, Unkeyed) else episodes
    parameters = MethodParameters(cell.size, cell.condition, method.options, seed)
    method_context = load_method_context(context)
    if isinstance(cell, PseudoNovelEpisodes):
        result = method.load_method().fit_without_validation(method_context, parameters, cell.episode_count)
    else:
        result = method.load_method().fit(method_context, parameters, cell.read_episodes())
    write_tensors(result.state, paths.output_directory / STATE_FILE)
    for table, frame in ((schemas.CURVES, result.curve), (schemas.TUNING, result.tuning)):
        table.write_rows(frame.reindex(columns=table.columns), paths.output_directory)


def load_cell(
    context: MethodContextSpec, method: MethodSpec, fit: ArtifactRef | None, episodes: CellEpisodes, seed: int
) -> tuple[Learner, Queries, Episodes]:
    """Return the learner of `method`, with the state in `fit` if it is fitted, the test queries and `episodes`."""
    from safetensors.torch import load_file

    test_episodes, method_context = episodes.read_episodes(), load_method_context(context)
    parameters = MethodParameters(episodes.size, episodes.condition, method.options, seed, test_episodes)
    state = load_file(fit.directory / STATE_FILE) if fit else {}
    learner = method.load_method().create_learner(method_context, parameters, state)
    return learner, method_context.get_queries("test"), test_episodes


def write_evaluation(
    paths: JobPaths,
    *,
    context: MethodContextSpec,
    method: MethodSpec,
    fit: ArtifactRef | None,
    episodes: CellEpisodes,
    seed: int,
) -> None:
    """Score `method`, with the state in `fit` if it is fitted, on the test `episodes`, and write the result tables."""
    from fsl.methods.episode_runner import evaluate_learner

    evaluate_learner(*load_cell(context, method, fit, episodes, seed)).write_tables(paths.output_directory)


FIT = Stage("fit", "fit", VERSION, write_fit)
EVALUATE = Stage("evaluate", "evaluation", VERSION, write_evaluation)


def evaluate_grid(
    context: PipelineContext,
    dataset: Dataset,
    draws: DrawsBySplit,
    models: Sequence[TrainedModel],
    methods: Sequence[MethodSpec],
) -> list[Cell]:
    """Fit and evaluate each of `methods` on the `models` of its variant, for every protocol, size and condition."""
    experiment = context.experiment
    seed = experiment.evaluation.seed
    grid = list(
        itertools.product(experiment.evaluation.protocols, experiment.support.sizes, experiment.support.conditions)
    )
    cells = []
    input_jobs: list[Job] = []
    fit_jobs: list[Job] = []
    evaluation_jobs: list[Job] = []
    for model, method in itertools.product(models, methods):
        if method.info.variant != model.variant.name:
            continue
        device = context.device if method.info.uses_gpu else "cpu"
        method_model, jobs = attach_scratch_encoder(context, dataset, model, method)
        input_jobs += jobs
        for protocol, size, condition in grid:
            label = f"{model.encoder_name} {method.name} {protocol} n={size} {condition}"
            fit = None
            if method.is_fitted:
                validation: ValidationEpisodes = (
                    draws["novel-val", protocol].cells[size, condition]
                    if dataset.catalog.classes["novel-val"]
                    else PseudoNovelEpisodes(size, condition, experiment.evaluation.validation_episodes)
                )
                fit_job = FIT.create_job(
                    context.store,
                    label,
                    context=create_context_spec(method_model, dataset, "val", device),
                    method=method,
                    episodes=validation if method.is_fitted_per_cell else Unkeyed(validation),
                    seed=seed,
                )
                fit_jobs.append(fit_job.set_gpu_share(device))
                fit = fit_job.output
            evaluation_job = EVALUATE.create_job(
                context.store,
                label,
                context=create_context_spec(method_model, dataset, "test", device),
                method=method,
                fit=fit,
                episodes=draws["novel-test", protocol].cells[size, condition],
                seed=seed,
            )
            evaluation_jobs.append(evaluation_job.set_gpu_share(device))
            key = CellKey(
                encoder=model.encoder_name, method=method.name, protocol=protocol, n_support=size, support=condition
            )
            cells.append(Cell(key, fit, evaluation_job.output))
    context.build_jobs(f"inputs {experiment.protonet.encoder}", input_jobs)
    context.build_jobs("fit", fit_jobs)
    context.build_jobs("evaluate", evaluation_jobs)
    return cells
