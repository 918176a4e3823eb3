"""The body that every flow shares: run the pipeline on workers, and report progress and results to Prefect."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path, PurePath

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.runtime import flow_run

from flows.console import print_stderr
from flows.flow_runs import track_flow_attempt
from flows.pipeline import Pipeline
from flows.progress_reporter import ProgressReporter
from flows.service.workers import Workers, create_workers
from fsl.analysis.summary_table import list_summary_tables
from fsl.config.schema import Experiment
from fsl.errors import ShotcallerError
from fsl.files.markup import escape_markdown
from fsl.machine import MAX_WORKERS, Machine, default_home, get_default_worker_count
from fsl.paths import parse_local_path
from fsl.runs import Run, publish_run
from fsl.runs.record import NightRecord, RunDetails
from fsl.store.attempts import Attempt
from tasks.prefect_builder import PrefectBuilder

MAX_NAME_LENGTH = 60


def parse_machine(home: str, workers: int, device: str, scheduler: str) -> Machine:
    """Convert the flow parameters of the same names to machine settings. An empty string or 0 selects the default."""
    home_directory = _parse_home(home)
    if not 0 <= workers <= MAX_WORKERS:
        raise ShotcallerError(f"workers must be an integer from 0 to {MAX_WORKERS:,}, not {workers}.")
    return Machine(home_directory, workers or get_default_worker_count(), device or "auto", scheduler or None)


def _parse_home(home: str) -> Path:
    home_directory = parse_local_path(home, name="home") if home else default_home()
    if not home_directory.is_absolute():
        raise ShotcallerError(
            f"home must be an absolute path, not '{home}': a deployed run's working directory is deleted."
        )
    return home_directory


def execute_pipeline(
    experiment: Experiment,
    machine: Machine,
    *,
    dataset_only: bool = False,
    name: str | None = None,
    series_id: str | None = None,
    describe_night: Callable[[Path], NightRecord] | None = None,
    allowed_modules: Collection[str] = (),
    workers: Workers | None = None,
) -> Run:
    """Run the pipeline and publish the run. Call it inside a Prefect flow.

    Args:
        experiment: The configuration.
        machine: The home, device and workers to use.
        dataset_only: Stop after planning the soundscapes.
        name: The user's name for the run.
        series_id: The nightly series that the run belongs to.
        describe_night: Computes the record's `night` from the directory of the result tables.
        allowed_modules: The MODULE names of `hear:MODULE` and `py:MODULE` whose code may run, in addition to the
            allowlists in the environment variables. Never make it a flow parameter, which Prefect's API could set:
            a local caller defines its own flow, and passes the value through a closure.
        workers: Workers that the caller has already entered, and will close. By default they are created here.
    """

    def extend_details(results_directory: Path, details: RunDetails) -> None:
        if name:
            details["name"] = name
        if describe_night:
            details["night"] = describe_night(results_directory)

    with (
        track_flow_attempt(machine.home, series=series_id, name=experiment.name) as attempt,
        nullcontext(workers)
        if workers
        else create_workers([experiment], machine, dataset_only=dataset_only) as cluster,
    ):
        executor = _ExperimentExecutor(machine.home, cluster, allowed_modules)
        run = executor.execute_experiment(experiment, attempt, extend_details, dataset_only=dataset_only)
    if not dataset_only:
        _create_summary_artifact(run)
    return run


def execute_experiments(
    experiments: Mapping[str, Experiment],
    machine: Machine,
    *,
    dataset_only: bool = False,
    extend_details: Callable[[str, RunDetails], object] = lambda label, details: None,
    allowed_modules: Collection[str] = (),
    workers: Workers | None = None,
) -> dict[str, Run | ShotcallerError]:
    """Run `experiments` in order on one cluster, and publish a run of each. Call it inside a Prefect flow.

    Args:
        experiments: The configurations, by the label to show in progress and logs.
        machine: The home, device and workers to use.
        dataset_only: Stop each experiment after planning its soundscapes.
        extend_details: Called with a label and the details of its run, which it may modify, before publishing.
        allowed_modules: As for `execute_pipeline`.
        workers: As for `execute_pipeline`.

    Returns:
        Each label's run, or the error that stopped it. An error does not stop the other experiments.
    """
    results: dict[str, Run | ShotcallerError] = {}
    configs = list(experiments.values())
    with nullcontext(workers) if workers else create_workers(configs, machine, dataset_only=dataset_only) as cluster:
        executor = _ExperimentExecutor(machine.home, cluster, allowed_modules)

        def execute_labelled(label: str, experiment: Experiment) -> Run:
            with track_flow_attempt(machine.home, name=experiment.name) as attempt:
                return executor.execute_experiment(
                    experiment,
                    attempt,
                    lambda _, details: extend_details(label, details),
                    label=label,
                    dataset_only=dataset_only,
                )

        for number, (label, experiment) in enumerate(experiments.items(), start=1):
            _log_message(f"Run {number} of {len(experiments)}: {label}", logging.INFO)
            try:
                results[label] = execute_labelled(label, experiment)
            except Exception as error:
                is_expected = isinstance(error, ShotcallerError | OSError)
                results[label] = ShotcallerError(str(error) if is_expected else f"{type(error).__name__}: {error}")
                print_stderr(f"The run '{label}' failed: {results[label]}")
                get_run_logger().error("The run '%s' failed: %s", label, error, exc_info=not is_expected)
                cluster.resume_jobs()
    return results


@contextmanager
def record_invalid_parameters(home: str, *, name: str) -> Iterator[None]:
    """Keep an error that the block raises as a failed attempt, so that the Runs page lists the flow run with its cause.

    Args:
        home: The flow's `home` parameter. If it is invalid itself, the attempt is in the default home.
        name: The flow's `experiment` parameter.
    """
    home_directory = default_home()
    with suppress(ShotcallerError):
        home_directory = _parse_home(home)
    with track_flow_attempt(home_directory, name=PurePath(name).stem[:MAX_NAME_LENGTH]):
        yield


class _ExperimentExecutor:
    """Runs the experiments of one flow run, which share its workers and its task runs."""

    def __init__(self, home: Path, workers: Workers, allowed_modules: Collection[str]) -> None:
        self._home = home
        self._device = workers.device
        self._allowed_modules = allowed_modules
        self._reporter = ProgressReporter(get_run_logger().info)
        self._builder = PrefectBuilder(workers, self._reporter)

    def execute_experiment(
        self,
        experiment: Experiment,
        attempt: Attempt,
        extend_details: Callable[[Path, RunDetails], object],
        *,
        label: str = "",
        dataset_only: bool = False,
    ) -> Run:
        """Run the pipeline, pass its results directory and details to `extend_details`, and publish the run."""
        pipeline = Pipeline(
            experiment,
            self._home,
            self._device,
            self._builder,
            warn=_log_message,
            attempt=attempt,
            allowed_modules=self._allowed_modules,
        )
        self._builder.discard_deferred_jobs()
        with self._reporter.report_experiment(label):
            results_directory, details = pipeline.run(dataset_only=dataset_only)
        extend_details(results_directory, details)
        details["flow_run"] = flow_run.id
        run = publish_run(self._home, experiment, results_directory, details)
        get_run_logger().info("Published the run %s", run.id)
        return run


def _log_message(message: str, level: int = logging.WARNING) -> None:
    print_stderr(message)
    get_run_logger().log(level, message)


def _create_summary_artifact(run: Run) -> None:
    for key, (caption, table) in zip(("results", "tagger-results"), list_summary_tables(run), strict=False):
        paragraphs = map(escape_markdown, (f"Run {run.id}", *run.cautions, caption))
        create_table_artifact(table.to_dict("records"), key=key, description="\n\n".join(paragraphs))
