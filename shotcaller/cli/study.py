"""`shotcaller study`."""

import contextlib
import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from fsl.machine import Machine, get_default_worker_count
from shotcaller.cli.gate import BaselineOption, ToleranceOption, enforce_gate, resolve_tolerance
from shotcaller.cli.options import (
    DatasetOnlyOption,
    DeviceOption,
    DryRunOption,
    ExperimentArgument,
    HomeOption,
    JsonOption,
    NameOption,
    OverridesOption,
    SchedulerOption,
    WorkersOption,
    make_integer_parser,
)
from shotcaller.cli.output import print_lines, print_table
from shotcaller.request import RunRequest

if TYPE_CHECKING:
    from fsl.runs.study import Study
    from shotcaller.study_runner import StudyRequest

parse_count = make_integer_parser(1, 1_000)


def study_command(
    experiment_name: ExperimentArgument = "demo",
    *,
    sweeps: Annotated[
        tuple[str, ...],
        typer.Option(
            "--sweep",
            metavar="KEY=A,B",
            show_default=False,
            help="Run each of a setting's values; write [a,b] for a list. Repeatable.",
        ),
    ] = (),
    seeds: Annotated[int | None, typer.Option(parser=parse_count, metavar="N", help="Repeat with N seeds.")] = None,
    folds: Annotated[
        int | None, typer.Option(parser=parse_count, metavar="K", help="Rotate the test classes through K folds.")
    ] = None,
    overrides: OverridesOption = (),
    name: NameOption = None,
    baseline_name: BaselineOption = None,
    tolerance: ToleranceOption = None,
    dataset_only: DatasetOnlyOption = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    device: DeviceOption = "auto",
    scheduler: SchedulerOption = None,
    home: HomeOption,
) -> None:
    """Run an experiment over swept settings, seeds and folds, and pool the results."""
    from flows.study_results import check_failures
    from fsl.analysis.regression import compare_with_baseline
    from fsl.runs.study import find_run_or_study, find_study
    from shotcaller.study_runner import StudyRequest, execute_study_request

    tolerance = resolve_tolerance(tolerance, is_gated=baseline_name is not None, gate_option="--baseline")
    find_baseline = find_study if baseline_name == "latest" else find_run_or_study
    baseline = None if baseline_name is None else find_baseline(home, baseline_name)
    machine = Machine(home, workers or get_default_worker_count(), device, scheduler)
    request = StudyRequest(RunRequest(experiment_name, overrides, machine, dataset_only, name), sweeps, seeds, folds)
    if dry_run:
        _print_forecast(request, as_json=as_json)
        return
    # Standard output is reserved for the result, and libraries print to it too.
    with contextlib.redirect_stdout(sys.stderr):
        study = execute_study_request(request)
    if as_json:
        print(json.dumps(study.record))
    elif dataset_only:
        print_lines("", f"Study: {study.path}", *(f"Data set: {run.path}" for run in study.runs))
    else:
        _print_summary(study)
    check_failures(study)
    if baseline and tolerance is not None:
        enforce_gate(compare_with_baseline(baseline, study, tolerance=tolerance), tolerance)


def _print_forecast(request: StudyRequest, *, as_json: bool) -> None:
    from flows.study_forecast import forecast_study, format_study_forecast
    from shotcaller.study_runner import list_study_modules

    plan, base = request.load_plan(), request.base
    modules = list_study_modules(plan)
    forecast = forecast_study(plan, base.machine, dataset_only=base.dataset_only, allowed_modules=modules)
    print_lines(json.dumps(forecast) if as_json else format_study_forecast(forecast))


def _print_summary(study: Study) -> None:
    from fsl.analysis.summary_table import list_summary_tables
    from fsl.runs.study import REFERENCES_FILE, TABLES_FILE

    for index, (caption, table) in enumerate(list_summary_tables(study)):
        print_lines("", *(() if index else study.cautions), caption)
        print_table(table)
    print_lines(
        "",
        f"Results:    {study.path}",
        f"LaTeX:      {study.path / TABLES_FILE}",
        f"References: {study.path / REFERENCES_FILE}",
    )
