"""`shotcaller serve`."""

import contextlib
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from flows.service.addresses import LOOPBACK, format_local_url
from fsl.errors import ShotcallerError
from shotcaller.cli.dashboard import DEFAULT_DASHBOARD_PORT, start_dashboard_server
from shotcaller.cli.options import (
    DashboardPortOption,
    DeviceOption,
    HomeOption,
    KeepOption,
    OverridesOption,
    SchedulerOption,
    WorkersOption,
)
from shotcaller.cli.output import print_lines

if TYPE_CHECKING:
    from flows.service.deployments import DeploymentSettings

POLL_INTERVAL_SECONDS = 0.5


def serve_command(
    *,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = LOOPBACK,
    port: DashboardPortOption = DEFAULT_DASHBOARD_PORT,
    prefect_port: Annotated[int, typer.Option(metavar="P", help="The Prefect server's port.")] = 4200,
    nightly_experiment: Annotated[
        str | None,
        typer.Option("--nightly", metavar="EXPERIMENT", help="Run this preset or TOML file on new mixtures nightly."),
    ] = None,
    nightly_time: Annotated[str, typer.Option("--at", metavar="HH:MM", help="The nightly run's start time.")] = "02:00",
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The time zone of --at, such as Europe/Paris. Default: local.")
    ] = None,
    overrides: OverridesOption = (),
    keep: KeepOption = 3,
    workers: WorkersOption = None,
    device: DeviceOption = "auto",
    scheduler: SchedulerOption = None,
    home: HomeOption,
) -> None:
    """Start Prefect, the deployments and the dashboard."""
    import tzlocal

    from flows.service.deployments import DeploymentSettings, validate_settings

    # A shell's `&` starts a command with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    settings = DeploymentSettings(
        workers=workers or 0,
        device=device,
        scheduler=scheduler or "",
        nightly_experiment=nightly_experiment,
        overrides=overrides,
        nightly_time=nightly_time,
        timezone=timezone or tzlocal.get_localzone_name() or "UTC",
        keep=keep,
    )
    validate_settings(settings)
    with contextlib.suppress(KeyboardInterrupt):
        _run_service(home, settings, host=host, dashboard_port=port, prefect_port=prefect_port)


def _run_service(
    home: Path, settings: DeploymentSettings, *, host: str, dashboard_port: int, prefect_port: int
) -> NoReturn:
    from flows.service.deployments import start_deployment_worker
    from flows.service.server import configure_prefect_client, start_server_process
    from flows.service.subprocesses import find_free_port
    from fsl.store import service_discovery as discovery
    from fsl.store.attempts import Attempt, list_attempts, mark_interrupted

    with discovery.acquire_service_lock(home), contextlib.ExitStack() as stack:
        prefect_port = find_free_port(prefect_port, host=host)
        # Report an unavailable dashboard port before anything starts.
        find_free_port(dashboard_port, host=host)
        token, token_path = discovery.generate_token(), home / discovery.TOKEN_FILE
        prefect_url = format_local_url(host, prefect_port)
        service = discovery.Service(f"{prefect_url}/api", discovery.format_login(token))
        discovery.write_private_file(token_path, f"{token}\n")
        configure_prefect_client(home, service.api_url, service.login)
        server = stack.enter_context(start_server_process(home, host, prefect_port, token=token, is_persistent=True))
        live_attempts: list[Attempt] = []
        # Prefect's worker can kill a flow's process before that has recorded the stop. Callbacks run in reverse order.
        stack.callback(mark_interrupted, live_attempts)
        worker = stack.enter_context(start_deployment_worker(home, settings, server))
        stack.callback(lambda: live_attempts.extend(attempt for attempt in list_attempts(home) if attempt.is_live))
        dashboard_url, dashboard = stack.enter_context(start_dashboard_server(home, dashboard_port, host, token=token))
        discovery.write_service_file(home, service)
        shell_login = discovery.format_login(f"$(cat {shlex.quote(str(token_path))})")
        print_lines(
            f"Dashboard:   {dashboard_url}",
            f"Prefect UI:  {discovery.format_login_url(prefect_url, token)}",
            f"Prefect API: {service.api_url}",
            f"Nightly:     {_describe_schedule(settings)}",
            f'Scripts:     export PREFECT_API_AUTH_STRING="{shell_login}"',
            "Ctrl-C stops them all.",
        )
        process_name = _wait_for_first_exit({"server": server, "worker": worker, "dashboard": dashboard})
        raise ShotcallerError(
            f"The {process_name} stopped, so the other processes were stopped too. See the logs in {home / 'prefect'}."
        )


def _describe_schedule(settings: DeploymentSettings) -> str:
    if not settings.nightly_experiment:
        return "off (choose an experiment with --nightly)"
    return f"{settings.nightly_experiment} at {settings.nightly_time} {settings.timezone}"


def _wait_for_first_exit(processes: Mapping[str, subprocess.Popen[bytes]]) -> str:
    """Block until one of `processes` exits, and return its key."""
    while True:
        for name, process in processes.items():
            if process.poll() is not None:
                return name
        time.sleep(POLL_INTERVAL_SECONDS)
