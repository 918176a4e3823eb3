"""`shotcaller run`."""

import contextlib
import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from flows.console import print_stderr
from fsl.machine import Machine, default_home, get_default_worker_count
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
)
from shotcaller.cli.output import print_lines, print_table
from shotcaller.request import RunRequest

if TYPE_CHECKING:
    from fsl.runs import Run
    from fsl.runs.study import Study


def run_command(
    experiment_name: ExperimentArgument = "demo",
    *,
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
    """Mix, embed, train and evaluate an experiment."""
    from fsl.runs.record import is_dataset_only
    from fsl.runs.reproduction import find_original_run
    from shotcaller.runner import execute_request

    tolerance = resolve_tolerance(tolerance, is_gated=baseline_name is not None, gate_option="--baseline")
    # It is found first, so that `latest` is not the new run, and a mistyped name costs no run.
    baseline = None if baseline_name is None else _find_baseline(home, baseline_name)
    original = find_original_run(experiment_name, home)
    dataset_only = dataset_only or (original is not None and is_dataset_only(original.record))
    machine = Machine(home, workers or get_default_worker_count(), device, scheduler)
    request = RunRequest(experiment_name, overrides, machine, dataset_only, name)
    if dry_run:
        _print_forecast(request, as_json=as_json)
        return

    home_option = "" if home == default_home().resolve() else f" --home {shlex.quote(str(home))}"
    # Standard output is reserved for the result, and libraries print to it too.
    with contextlib.redirect_stdout(sys.stderr):
        run = execute_request(request)
    if as_json:
        print(json.dumps(run.record))
    elif dataset_only:
        print_lines("", f"Data set: {run.path}", f"Audio:    {_get_program_name()} export {run.id} DIR{home_option}")
    else:
        _print_summary(run)
        print_lines("", f"Results: {run.path}", f"Charts:  {_get_program_name()} dashboard{home_option}")
    if original:
        _print_input_differences(original, run)
    if baseline and tolerance is not None:
        from fsl.analysis.regression import compare_with_baseline

        enforce_gate(compare_with_baseline(baseline, run, tolerance=tolerance), tolerance)


def _find_baseline(home: Path, name: str) -> Run | Study:
    from fsl.runs import find_run
    from fsl.runs.study import find_run_or_study

    return find_run(home, name) if name == "latest" else find_run_or_study(home, name)


def _print_input_differences(original: Run, run: Run) -> None:
    from fsl.runs.reproduction import list_input_differences

    if differences := list_input_differences(original, run):
        print_stderr("\n  ".join([f"Inputs that differ from those of {original.id}:", *differences]))
    else:
        print_stderr(f"The source files and weights are the same as those of {original.id}.")


def _print_forecast(request: RunRequest, *, as_json: bool) -> None:
    from flows.dry_run import forecast_run, format_forecast
    from fsl.config.loading import load_experiment
    from shotcaller.runner import list_named_modules

    experiment = load_experiment(request.experiment_name, request.overrides)
    forecast = forecast_run(
        experiment, request.machine, dataset_only=request.dataset_only, allowed_modules=list_named_modules(experiment)
    )
    print_lines(json.dumps(forecast) if as_json else format_forecast(forecast))


def _print_summary(run: Run) -> None:
    from fsl.analysis.summary_table import list_summary_tables

    for index, (caption, table) in enumerate(list_summary_tables(run)):
        print_lines("", *(() if index else run.cautions), caption)
        print_table(table)


def _get_program_name() -> str:
    """Return `shotcaller` if the PATH resolves that name to this program, and otherwise this program's path."""
    executable = shutil.which("shotcaller")
    if executable and Path(executable).resolve() == Path(sys.argv[0]).resolve():
        return "shotcaller"
    return shlex.quote(sys.argv[0])
