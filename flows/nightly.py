"""The nightly regeneration as a Prefect flow."""

import datetime
from pathlib import Path

from prefect import State, flow, get_run_logger
from prefect.events import emit_event
from prefect.runtime import flow_run
from prefect.states import Completed

from flows.execution import execute_pipeline, parse_machine, record_invalid_parameters
from flows.flow_runs import rename_scheduled_run
from flows.pruning import prune_home
from flows.schedule import is_superseded, load_nightly, parse_time_zone
from fsl.analysis.nightly_outliers import describe_night, get_nightly_seed
from fsl.analysis.regression import DEFAULT_TOLERANCE, validate_tolerance
from fsl.core.progress import format_byte_count
from fsl.errors import ShotcallerError
from fsl.runs.record import NightRecord, format_outlier_warning
from fsl.runs.series import compute_series_id
from fsl.store import schemas


@flow(name="nightly")
def nightly(
    experiment: str = "demo",
    overrides: list[str] = [],  # noqa: B006
    date: str = "",
    timezone: str = "UTC",
    keep: int = 3,
    home: str = "",
    workers: int = 0,
    device: str = "auto",
    scheduler: str = "",
    tolerance: float = DEFAULT_TOLERANCE,
) -> str | State[None]:
    """Run the benchmark on new mixtures of the same classes, and flag outliers and regressions from earlier nights.

    Args:
        experiment: A preset's name, such as demo or esc50, or the path of a TOML file.
        overrides: Settings to override, each as KEY=VALUE, such as evaluation.episodes=20.
        date: The date to run, as YYYY-MM-DD. Leave it empty for the scheduled date.
        timezone: The time zone of the scheduled date, such as Europe/Paris.
        keep: The number of nights whose embeddings and models are retained. Results are never deleted.
        home: The directory for artifacts and runs. Leave it empty for the worker's default.
        workers: The number of CPU processes, or 0 for one per core.
        device: auto, cpu, cuda or cuda:N.
        scheduler: The address of a Dask scheduler. Leave it empty to use this machine.
        tolerance: The largest drop in a cell's F-measure that the regression gate passes.
    """
    start_timestamp = flow_run.scheduled_start_time.timestamp()
    with record_invalid_parameters(home, name=experiment):
        scheduled_time = datetime.datetime.fromtimestamp(start_timestamp, parse_time_zone(timezone))
        if not date and is_superseded(scheduled_time, datetime.datetime.now(datetime.UTC)):
            message = f"The night of {scheduled_time:%Y-%m-%d} was missed, and a later one is due."
            return Completed(name="Skipped", message=message)
        run_date = _parse_date(date) if date else scheduled_time.date()
        if keep < 0:
            raise ShotcallerError(f"keep must be a number of nights, 0 or more, not {keep}.")
        validate_tolerance(tolerance)
        config = load_nightly(experiment, overrides, get_nightly_seed(run_date))
        machine = parse_machine(home, workers, device, scheduler)
    series_id = compute_series_id(config)
    rename_scheduled_run(f"night of {run_date}")

    def describe_results(results_directory: Path) -> NightRecord:
        summary = schemas.SUMMARY.read_rows(results_directory)
        return describe_night(machine.home, config, run_date, summary, results_directory, tolerance)

    run = execute_pipeline(config, machine, series_id=series_id, describe_night=describe_results)
    pruned_artifacts = prune_home(machine.home, keep=keep, remove=True, series=series_id).artifacts
    freed_bytes = sum(artifact.byte_count for artifact in pruned_artifacts)
    get_run_logger().info("Freed %s of earlier nights' artifacts", format_byte_count(freed_bytes))
    if gate_warning := run.record["night"].get("gate_warning"):
        get_run_logger().warning(gate_warning)
    if flags := run.record["night"]["flags"]:
        return _report_outliers(run.id, flags)
    return str(run.path)


def _parse_date(date: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(date.strip())
    except ValueError:
        raise ShotcallerError(f"date takes YYYY-MM-DD, not '{date}'.") from None


def _report_outliers(run_id: str, flags: list[str]) -> State[None]:
    """Log `flags`, emit an event for automations, and return the flow's `Flagged` state."""
    message = " ".join(map(format_outlier_warning, flags))
    get_run_logger().warning(message)
    resource = {"prefect.resource.id": f"shotcaller.run.{run_id}"}
    emit_event("shotcaller.night.flagged", resource, payload={"flags": flags})
    return Completed(name="Flagged", message=message)
