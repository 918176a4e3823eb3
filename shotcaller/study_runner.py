"""Running a study in this process, for `shotcaller study` and for the subprocess of `run_study`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flows.console import print_stderr
from flows.service.server import has_server
from flows.study_results import IncompleteStudyError, find_finished_runs, publish_results
from fsl.config.study import StudyPlan, load_study
from fsl.runs.study import Study
from shotcaller.request import RunRequest
from shotcaller.runner import list_named_modules, run_local_flow

if TYPE_CHECKING:
    from flows.service.workers import Workers


@dataclass(frozen=True)
class StudyRequest:
    """A study of the experiment in `base`. The other attributes are the parameters of `load_study`."""

    base: RunRequest
    sweeps: tuple[str, ...] = ()
    seeds: int | None = None
    folds: int | None = None

    def load_plan(self) -> StudyPlan:
        """Return the validated study."""
        base = self.base
        return load_study(
            base.experiment_name, base.overrides, self.sweeps, seeds=self.seeds, folds=self.folds, name=base.name
        )


def execute_study_request(request: StudyRequest) -> Study:
    """Run `request`, and return the published study, which lacks the runs that failed. Raise if all of them did."""
    plan, base = request.load_plan(), request.base

    if study := _publish_from_finished_runs(plan, base):
        return study

    def run_study_flow(workers: Workers, allowed_modules: Collection[str]) -> Study:
        from flows.study import execute_study

        return execute_study(
            plan, base.machine, dataset_only=base.dataset_only, allowed_modules=allowed_modules, workers=workers
        )

    parameters = {
        "experiment": base.experiment_name,
        "overrides": list(base.overrides),
        "sweeps": list(request.sweeps),
        "seeds": plan.config.seeds,
        "folds": plan.config.folds,
    }
    try:
        return run_local_flow(
            "study",
            parameters,
            run_study_flow,
            experiments=[planned.experiment for planned in plan.runs],
            machine=base.machine,
            dataset_only=base.dataset_only,
        )
    except IncompleteStudyError as error:
        # The error has failed the flow run, but the caller still gets the finished runs.
        return error.study


def _publish_from_finished_runs(plan: StudyPlan, base: RunRequest) -> Study | None:
    """Publish the study without Prefect if every run is finished, unless a running server should list it."""
    if base.machine.scheduler or has_server(base.machine.home):
        return None
    runs = find_finished_runs(
        plan, base.machine, dataset_only=base.dataset_only, allowed_modules=list_study_modules(plan)
    )
    if len(runs) < len(plan.runs):
        return None
    print_stderr("Every run is finished.")
    return publish_results(base.machine.home, plan, runs)


def list_study_modules(plan: StudyPlan) -> list[str]:
    """Return the user modules that the runs of `plan` name, which a local caller may run."""
    return [module for planned in plan.runs for module in list_named_modules(planned.experiment)]
