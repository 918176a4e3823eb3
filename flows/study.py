"""The `study` flow: every combination of swept values, seeds and folds, on one cluster."""

from collections.abc import Collection

from prefect import flow
from prefect.artifacts import create_table_artifact
from prefect.runtime import flow_run

from flows.console import print_stderr
from flows.execution import execute_experiments, parse_machine, record_invalid_parameters
from flows.service.workers import Workers
from flows.study_results import check_failures, find_finished_runs, publish_results
from fsl.analysis.summary_table import list_summary_tables
from fsl.config.study import StudyPlan, load_study
from fsl.errors import ShotcallerError
from fsl.files.markup import escape_markdown
from fsl.machine import Machine
from fsl.runs import Run
from fsl.runs.study import Study


@flow(name="study")
def study(
    experiment: str = "demo",
    overrides: list[str] = [],  # noqa: B006 (an optional list would make the form ask for a type first)
    sweeps: list[str] = [],  # noqa: B006
    seeds: int = 0,
    folds: int = 0,
    name: str = "",
    home: str = "",
    workers: int = 0,
    device: str = "auto",
    scheduler: str = "",
) -> str:
    """Run every combination of the swept values, seeds and folds, and return the study's directory.

    Args:
        experiment: A preset's name, such as demo or esc50, or the path of a TOML file.
        overrides: Settings to override, each as KEY=VALUE, such as evaluation.episodes=20.
        sweeps: Settings to sweep, each as KEY=A,B, such as training.features=512,2048.
        seeds: The number of seeds, or 0 for the file's value or 1.
        folds: The number of folds over the classes, or 0 for the file's value or 1.
        name: A name for the study.
        home: The directory for artifacts and runs. Leave it empty for the worker's default.
        workers: The number of CPU processes, or 0 for one per core.
        device: auto, cpu, cuda or cuda:N.
        scheduler: The address of a Dask scheduler. Leave it empty to use this machine.
    """
    with record_invalid_parameters(home, name=experiment):
        plan = load_study(experiment, overrides, sweeps, seeds=seeds or None, folds=folds or None, name=name or None)
        machine = parse_machine(home, workers, device, scheduler)
    return str(execute_study(plan, machine).path)


def execute_study(
    plan: StudyPlan,
    machine: Machine,
    *,
    dataset_only: bool = False,
    allowed_modules: Collection[str] = (),
    workers: Workers | None = None,
) -> Study:
    """Execute the runs of `plan` that the home lacks, and publish the study. Call it inside a Prefect flow.

    The options are those of `execute_pipeline`.

    Raises:
        IncompleteStudyError: If some runs failed. The study is then published with the others.
        ShotcallerError: If every run failed.
    """
    results: dict[str, Run | ShotcallerError] = {}
    results |= find_finished_runs(plan, machine, dataset_only=dataset_only, allowed_modules=allowed_modules)
    if results:
        print_stderr(f"Reusing {len(results)} of {len(plan.runs)} runs, which are finished.")
    if remaining := {planned.label: planned.experiment for planned in plan.runs if planned.label not in results}:
        results |= execute_experiments(
            remaining, machine, dataset_only=dataset_only, allowed_modules=allowed_modules, workers=workers
        )
    published_study = publish_results(machine.home, plan, results, flow_run.id)
    keys = ("study-results", "study-tagger-results")
    for key, (caption, table) in zip(keys, list_summary_tables(published_study), strict=False):
        paragraphs = map(escape_markdown, (f"Study {published_study.id}", *published_study.cautions, caption))
        create_table_artifact(table.to_dict("records"), key=key, description="\n\n".join(paragraphs))
    check_failures(published_study)
    return published_study
