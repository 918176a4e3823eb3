"""The Python API's functions that run experiments and load their results."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from fsl.config.names import validate_name
from fsl.errors import ShotcallerError
from fsl.machine import MAX_WORKERS, Machine, default_home, get_default_worker_count
from fsl.paths import parse_local_path
from fsl.runs import Run, find_run, list_runs
from fsl.runs.record import is_dataset_only
from fsl.runs.reproduction import find_original_run, list_input_differences
from fsl.runs.study import Study, find_study
from fsl.store import schemas
from shotcaller.error_handling import convert_system_errors
from shotcaller.overrides import format_overrides, format_sweeps
from shotcaller.request import RunRequest
from shotcaller.run_subprocess import call_in_subprocess
from shotcaller.runner import execute_request


def run_experiment(
    experiment: str | Path = "demo",
    overrides: Mapping[str, object] | None = None,
    *,
    home: str | Path | None = None,
    workers: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    dataset_only: bool = False,
    name: str | None = None,
) -> Run:
    """Run an experiment as `shotcaller run` does, and return the finished run.

    The flow runs in a subprocess, so the caller's environment, signal handlers, event loop and Prefect settings are
    unaffected. Progress is written to `sys.stderr`. A `KeyboardInterrupt` stops the run; finished stages stay cached.

    Args:
        experiment: A preset's name, the path of a TOML file, or the directory of a run to reproduce. A warning lists
            the source files and weights that differ from that run's.
        overrides: Values by dotted key, such as `{"support.sizes": [5]}`.
        home: The directory for artifacts and runs. The default is `$SHOTCALLER_HOME`, or `~/.shotcaller`.
        workers: The number of CPU processes. The default is one per core.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        scheduler: The address of a Dask scheduler. By default a local cluster is started.
        dataset_only: Whether to stop after planning the soundscapes.
        name: A name that `load_run` and the commands accept instead of the id.

    Raises:
        ShotcallerError: If an argument or input is invalid, or the run fails.
    """
    machine = _make_machine(home, workers, device, scheduler)
    with convert_system_errors():
        original = find_original_run(os.fspath(experiment), machine.home)
        dataset_only = dataset_only or (original is not None and is_dataset_only(original.record))
        run = call_in_subprocess(execute_request, _make_request(experiment, overrides, machine, dataset_only, name))
        if original and (differences := list_input_differences(original, run)):
            warnings.warn(f"Inputs that differ from those of {original.id}: {'; '.join(differences)}.", stacklevel=2)
        return run


def run_study(
    experiment: str | Path = "demo",
    overrides: Mapping[str, object] | None = None,
    *,
    sweep: Mapping[str, Iterable[object]] | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    home: str | Path | None = None,
    workers: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    dataset_only: bool = False,
    name: str | None = None,
) -> Study:
    """Run a study as `shotcaller study` does, and return it. If some runs fail, it warns and returns the others.

    Calling it again resumes an interrupted study. The parameters that are not listed are those of `run_experiment`.

    Args:
        experiment: A preset's name, or the path of a TOML file, which may have a `[study]` table.
        sweep: The values of each dotted key, such as `{"calibrated.shrinkage": [0.1, 1]}`. Every combination is run.
        seeds: The number of consecutive values of `seed`.
        folds: The number of folds, in one of which each class is a test class.

    Raises:
        ShotcallerError: If an argument or input is invalid, or every run fails.
    """
    from flows.study_results import IncompleteStudyError, check_failures
    from shotcaller.study_runner import StudyRequest, execute_study_request

    base = _make_request(experiment, overrides, _make_machine(home, workers, device, scheduler), dataset_only, name)
    with convert_system_errors():
        study = call_in_subprocess(execute_study_request, StudyRequest(base, format_sweeps(sweep or {}), seeds, folds))
    try:
        check_failures(study)
    except IncompleteStudyError as error:
        warnings.warn(str(error), stacklevel=2)
    return study


def _make_machine(home: str | Path | None, workers: int | None, device: str, scheduler: str | None) -> Machine:
    if workers is not None and workers not in range(1, MAX_WORKERS + 1):
        raise ShotcallerError(f"workers must be an integer from 1 to {MAX_WORKERS:,}, not {workers!r}.")
    return Machine(resolve_home(home), int(workers or get_default_worker_count()), device, scheduler)


def _make_request(
    experiment: str | Path,
    overrides: Mapping[str, object] | None,
    machine: Machine,
    dataset_only: bool,
    name: str | None,
) -> RunRequest:
    name = None if name is None else validate_name(str(name))
    return RunRequest(os.fspath(experiment), format_overrides(overrides or {}), machine, dataset_only, name)


def load_study(name: str | Path = "latest", *, home: str | Path | None = None) -> Study:
    """Return a finished study. The parameters are those of `load_run`."""
    with convert_system_errors():
        return find_study(resolve_home(home), os.fspath(name))


def load_run(name: str | Path = "latest", *, home: str | Path | None = None) -> Run:
    """Return a finished run.

    Args:
        name: A run's id, a unique part of its id, its name, its directory, or `latest`.
        home: The directory for artifacts and runs. The default is `$SHOTCALLER_HOME`, or `~/.shotcaller`.

    Raises:
        ShotcallerError: If `name` matches no run, or several.
    """
    with convert_system_errors():
        return find_run(resolve_home(home), os.fspath(name))


def load_results(*, home: str | Path | None = None) -> pd.DataFrame:
    """Return the summaries of all runs, oldest first, with `run_id` as the first column.

    A run whose summary is unreadable is skipped with a warning. Without runs, the result has its columns and no rows.

    Args:
        home: The directory for artifacts and runs. The default is `$SHOTCALLER_HOME`, or `~/.shotcaller`.
    """
    summaries = []
    for run in reversed(list_runs(resolve_home(home))):
        try:
            summary = run.summary
        except ShotcallerError as error:
            warnings.warn(str(error), stacklevel=2)
            continue
        summary.insert(0, "run_id", run.id)
        summaries.append(summary)
    if not summaries:
        return pd.DataFrame(columns=["run_id", *schemas.CELL, *schemas.SUMMARY.columns])
    return pd.concat(summaries, ignore_index=True)


def resolve_home(home: str | Path | None) -> Path:
    """Return `home`, or the default home if it is None, as an absolute path with `~` and symbolic links resolved."""
    return (default_home() if home is None else parse_local_path(home, name="home")).resolve()
