"""Running a flow in this process, for a command or for the subprocess of the Python API."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from flows.console import print_stderr
from flows.service.server import connect_prefect_server, has_server
from flows.service.worker_processes import preload_workers
from fsl.config.encoder_registry import list_encoder_parts
from fsl.config.loading import load_experiment
from fsl.config.schema import Experiment
from fsl.core.devices import get_local_device_type, resolve_devices
from fsl.core.garbage_collection import freeze_allocations
from fsl.machine import Machine
from fsl.runs import Run, publish_run
from fsl.store.attempts import track_attempt
from shotcaller.request import RunRequest
from tasks.worker import list_preloaded_modules

if TYPE_CHECKING:
    from flows.service.workers import Workers


def execute_request(request: RunRequest) -> Run:
    """Run `request`, and return the published run. This sets Prefect's environment variables in this process."""
    experiment = load_experiment(request.experiment_name, request.overrides)
    return _publish_from_cache(request, experiment) or _run_with_prefect(request, experiment)


def list_named_modules(experiment: Experiment) -> list[str]:
    """Return the MODULE of each `hear:MODULE` encoder and `py:MODULE` method of `experiment`.

    A local caller can already run any code, so these modules are allowed. A caller of Prefect's API is not local.
    """
    encoder_names = list_encoder_parts(experiment.encoders)
    encoder_modules = [name.removeprefix("hear:") for name in encoder_names if name.startswith("hear:")]
    method_modules = [name.removeprefix("py:") for name in experiment.methods if name.startswith("py:")]
    return encoder_modules + method_modules


def _publish_from_cache(request: RunRequest, experiment: Experiment) -> Run | None:
    """Publish the run without Prefect if every stage is cached. This pass also reports most input errors early."""
    from flows.pipeline import NotCachedError, Pipeline, require_cached

    machine = request.machine
    warnings: list[str] = []
    with track_attempt(machine.home, keep_failure=False, name=experiment.name) as attempt:
        pipeline = Pipeline(
            experiment,
            machine.home,
            get_local_device_type(machine),
            require_cached,
            warn=warnings.append,
            attempt=attempt,
            allowed_modules=list_named_modules(experiment),
        )
        try:
            results_directory, details = pipeline.run(dataset_only=request.dataset_only)
        except NotCachedError:
            return None
        if machine.scheduler or has_server(machine.home):
            return None
        print_stderr("\n".join([*warnings, "Every stage is cached."]))
        if request.name:
            details["name"] = request.name
        return publish_run(machine.home, experiment, results_directory, details)


def _run_with_prefect(request: RunRequest, experiment: Experiment) -> Run:
    def run_pipeline(workers: Workers, allowed_modules: Collection[str]) -> Path:
        from flows.execution import execute_pipeline

        return execute_pipeline(
            experiment,
            machine,
            dataset_only=request.dataset_only,
            name=request.name,
            allowed_modules=allowed_modules,
            workers=workers,
        ).path

    machine = request.machine
    run_directory = run_local_flow(
        "dataset" if request.dataset_only else "benchmark",
        {"experiment": request.experiment_name, "overrides": list(request.overrides)},
        run_pipeline,
        experiments=[experiment],
        machine=machine,
        dataset_only=request.dataset_only,
    )
    return Run(run_directory, machine.home)


def run_local_flow[T](
    name: str,
    parameters: Mapping[str, object],
    body: Callable[[Workers, Collection[str]], T],
    *,
    experiments: Sequence[Experiment],
    machine: Machine,
    dataset_only: bool = False,
) -> T:
    """Call `body` in a flow run, and return its result. Prefect must not have been imported before this call.

    Args:
        name: The flow's name.
        parameters: JSON values that label the flow run in Prefect's UI, with the fields of `machine`.
        body: Takes the workers, and the user modules that `experiments` name, which are allowed to run.
        experiments: The experiments that `body` will run.
        machine: The home, whose Prefect server is used or started, and the workers.
        dataset_only: Whether `body` stops after planning the soundscapes, so that no encoder is preloaded.
    """
    allowed_modules = [module for experiment in experiments for module in list_named_modules(experiment)]
    machine_parameters = {
        "home": str(machine.home),
        "workers": machine.workers,
        "device": machine.device,
        "scheduler": machine.scheduler or "",
    }

    @functools.cache
    def get_workers() -> Workers:
        from flows.service.workers import create_workers

        return stack.enter_context(create_workers(experiments, machine, dataset_only=dataset_only))

    def prestart_workers() -> None:
        if not machine.scheduler:
            module_names = [] if dataset_only else list_preloaded_modules(experiments)
            preload_workers(resolve_devices(machine.device), module_names)
        with freeze_allocations():
            importlib.import_module("flows.execution")
        if not machine.scheduler:
            get_workers().get_client()

    print_stderr("Starting the flow...")
    with contextlib.ExitStack() as stack, connect_prefect_server(machine.home, during_startup=prestart_workers):
        # The allowed modules are in a closure, because Prefect's API can set a flow's parameters.
        return _call_as_flow(name, {**parameters, **machine_parameters}, lambda: body(get_workers(), allowed_modules))


def _call_as_flow[T](name: str, parameters: Mapping[str, object], function: Callable[[], T]) -> T:
    from prefect import flow

    results: list[T] = []

    def run_flow(**_: object) -> None:
        # Prefect would search a returned value for states and futures.
        results.append(function())

    # Prefect shows `**kwargs` as one nested parameter.
    signature = inspect.Signature([inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in parameters])
    vars(run_flow)["__signature__"] = signature
    flow(name=name, validate_parameters=False)(run_flow)(**parameters)
    return results[0]
