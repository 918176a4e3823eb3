"""The deployments of `shotcaller serve`, and the Prefect worker that runs them.

Prefect reads its settings on import, so each function imports it only after the client has been configured.
"""

import contextlib
import importlib.resources
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from flows.schedule import format_daily_cron, load_nightly, parse_time_zone
from flows.service.subprocesses import start_subprocess
from fsl.errors import ShotcallerError
from fsl.machine import WORKING_DIRECTORY_VARIABLE, get_working_directory
from fsl.store.attempts import list_attempts

WORK_POOL_NAME = "shotcaller"
DEPLOY_TIMEOUT_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class DeploymentSettings:
    """The deployments' default parameters, and the nightly schedule.

    Attributes:
        workers: The number of CPU processes, or 0 for one per core.
        device: auto, cpu, cuda or cuda:N.
        scheduler: The address of a Dask scheduler, or an empty string for a local cluster.
        nightly_experiment: A preset's name or a TOML file's path. None disables the schedule.
        overrides: Settings of the nightly experiment, each as `KEY=VALUE`.
        nightly_time: The nightly run's start time, as HH:MM.
        timezone: The IANA time zone of `nightly_time`.
        keep: The number of nightly runs that keep their artifacts.
    """

    workers: int
    device: str
    scheduler: str
    nightly_experiment: str | None
    overrides: tuple[str, ...]
    nightly_time: str
    timezone: str
    keep: int


def validate_settings(settings: DeploymentSettings) -> None:
    """Raise `ShotcallerError` if the schedule or the nightly experiment of `settings` is invalid."""
    parse_time_zone(settings.timezone)
    format_daily_cron(settings.nightly_time)
    if settings.nightly_experiment:
        source_root = load_nightly(settings.nightly_experiment, settings.overrides, seed=0).source.root
        if source_root and not source_root.exists():
            raise ShotcallerError(f"source.root {source_root} does not exist.")
    elif settings.overrides:
        raise ShotcallerError("--set changes the nightly experiment, so it needs --nightly.")


@contextlib.contextmanager
def start_deployment_worker(
    home: Path, settings: DeploymentSettings, server: subprocess.Popen[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Create the deployments, then run a Prefect worker for the duration of the block, and yield its process.

    Args:
        home: The default home of the flow runs.
        settings: The deployments' parameters and schedule.
        server: The process of the Prefect server that `configure_prefect_client` selected.
    """
    _create_work_pool()
    _mark_orphaned_runs(home)
    _deploy_flows(settings, home / "prefect")
    _delete_outdated_nightly_runs(settings)
    # The limit is one flow run, because each uses every core.
    arguments = ["worker", "start", "--pool", WORK_POOL_NAME, "--type", "process", "--limit", "1"]
    arguments += ["--install-policy", "never"]
    environment = {
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "INFO",
        "SHOTCALLER_HOME": str(home),
        WORKING_DIRECTORY_VARIABLE: str(get_working_directory()),
    }
    log_path = home / "prefect/worker.log"
    try:
        with start_subprocess("prefect", arguments, log_path=log_path, environment=environment) as worker:
            yield worker
    finally:
        if server.poll() is None:
            _mark_orphaned_runs(home)


def _render_prefect_yaml(settings: DeploymentSettings) -> str:
    """Return the packaged `prefect.yaml` with the parameters and schedule of `settings`."""
    project = yaml.safe_load((importlib.resources.files("flows") / "prefect.yaml").read_text())
    deployments = {deployment["name"]: deployment for deployment in project["deployments"]}
    for name, deployment in deployments.items():
        deployment["parameters"] = {"workers": settings.workers, "scheduler": settings.scheduler}
        if name != "dataset":
            deployment["parameters"]["device"] = settings.device
    parameters, schedule = deployments["nightly"]["parameters"], deployments["nightly"]["schedules"][0]
    parameters.update(timezone=settings.timezone, keep=settings.keep)
    schedule.update(cron=format_daily_cron(settings.nightly_time), timezone=settings.timezone)
    if settings.nightly_experiment:
        parameters.update(experiment=settings.nightly_experiment, overrides=list(settings.overrides))
        schedule["active"] = True
    return yaml.safe_dump(project)


def _deploy_flows(settings: DeploymentSettings, prefect_home: Path) -> None:
    project_path, log_path = prefect_home / "prefect.yaml", prefect_home / "deploy.log"
    project_path.write_text(_render_prefect_yaml(settings))
    arguments = ["--no-prompt", "deploy", "--all", "--prefect-file", str(project_path)]
    with start_subprocess("prefect", arguments, log_path=log_path, working_directory=prefect_home) as process:
        if exit_code := process.wait(DEPLOY_TIMEOUT_SECONDS):
            raise ShotcallerError(f"`prefect deploy` failed with exit code {exit_code}. See {log_path}.")


def _create_work_pool() -> None:
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    job_template = ProcessWorker.get_default_base_job_template()
    work_pool = WorkPoolCreate(name=WORK_POOL_NAME, type="process", base_job_template=job_template)
    with get_client(sync_client=True) as client:
        # `prefect work-pool create` would request the list of worker types from GitHub.
        client.create_work_pool(work_pool, overwrite=True)


def _mark_orphaned_runs(home: Path) -> None:
    """Set the state `Crashed` on each unfinished flow run whose process no longer exists."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.states import Crashed

    unfinished = FlowRunFilter.model_validate({"state": {"type": {"any_": ["RUNNING", "PENDING", "CANCELLING"]}}})
    with get_client(sync_client=True) as client:
        flow_runs = client.read_flow_runs(flow_run_filter=unfinished)
        active_ids = {attempt.details.get("flow_run") for attempt in list_attempts(home) if attempt.is_live}
        for flow_run in flow_runs:
            if str(flow_run.id) not in active_ids:
                client.set_flow_run_state(flow_run.id, Crashed(message="Its process no longer exists."), force=True)


def _delete_outdated_nightly_runs(settings: DeploymentSettings) -> None:
    """Delete the flow runs that an earlier schedule queued for another experiment. Deploying keeps overdue runs."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter

    nightly = DeploymentFilter.model_validate({"name": {"any_": ["nightly"]}})
    scheduled = FlowRunFilter.model_validate({"state": {"type": {"any_": ["SCHEDULED"]}}})
    current_experiment = (settings.nightly_experiment, list(settings.overrides))
    with get_client(sync_client=True) as client:
        for flow_run in client.read_flow_runs(deployment_filter=nightly, flow_run_filter=scheduled):
            queued_experiment = (flow_run.parameters.get("experiment"), flow_run.parameters.get("overrides", []))
            is_outdated = not settings.nightly_experiment or queued_experiment != current_experiment
            if flow_run.auto_scheduled and is_outdated:
                client.delete_flow_run(flow_run.id)
