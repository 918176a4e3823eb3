"""A run's Prefect server: the one at `PREFECT_API_URL`, that of `shotcaller serve`, or a private, temporary one."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from flows.service.addresses import LOOPBACK, format_local_url
from flows.service.database import format_database_url, initialize_database, prepare_database
from flows.service.proxies import configure_proxies
from flows.service.subprocesses import find_free_port, start_subprocess, wait_until_reachable
from fsl.core.local_storage import redirect_if_read_only
from fsl.errors import ShotcallerError
from fsl.store.service_discovery import TOKEN_VARIABLE, find_running_service, format_login, generate_token

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# Logs are still sent to the Prefect UI. On the console they would obscure progress, and include tracebacks.
NO_CONSOLE_LOGS = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
# If any of these is set, the user has configured the server's database.
DATABASE_VARIABLES = tuple(
    f"PREFECT_{section}_DATABASE_{name}" for section in ("SERVER", "API") for name in ("CONNECTION_URL", "DRIVER")
)
FLUSH_TIMEOUT_SECONDS = 10
UI_DIRECTORY_VARIABLE = "PREFECT_SERVER_UI_STATIC_DIRECTORY"
# By default each state change of a task run is a transaction of its own.
BATCHED_RECORDING = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
# A private server only records one flow run. It has no UI, schedules, workers, blocks or automations.
PRIVATE_SERVER_SETTINGS = dict.fromkeys(
    [
        "PREFECT_SERVER_UI_ENABLED",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START",
        # Otherwise the database would record that the blocks are registered, and `serve` would skip them too.
        "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION",
        *(
            f"PREFECT_SERVER_SERVICES_{service}_ENABLED"
            for service in ("SCHEDULER", "LATE_RUNS", "FOREMAN", "TRIGGERS", "EVENT_PERSISTER", "REPOSSESSOR")
        ),
    ],
    "false",
)


def has_server(home: Path) -> bool:
    """Return whether `PREFECT_API_URL` is set, or `shotcaller serve` is running for `home`."""
    return bool(os.environ.get("PREFECT_API_URL") or find_running_service(home))


def configure_prefect_client(home: Path, api_url: str, auth_string: str | None) -> None:
    """Set the environment variables that select a server. Call it before importing Prefect, which reads them once.

    Args:
        home: The home whose `prefect` directory becomes `PREFECT_HOME`.
        api_url: The URL of the server's API.
        auth_string: The credentials, as `USER:PASSWORD`, if the server requires any.
    """
    configure_proxies(urlsplit(api_url).hostname or LOOPBACK)
    os.environ.update(NO_TELEMETRY | NO_CONSOLE_LOGS, PREFECT_HOME=str(home / "prefect"), PREFECT_API_URL=api_url)
    for name in ("PREFECT_API_KEY", "PREFECT_API_AUTH_STRING", "PREFECT_PROFILE"):
        os.environ.pop(name, None)
    if auth_string:
        os.environ["PREFECT_API_AUTH_STRING"] = auth_string


@contextlib.contextmanager
def start_server_process(
    home: Path,
    host: str,
    port: int,
    *,
    token: str,
    is_persistent: bool,
    during_startup: Callable[[], object] = lambda: None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a Prefect server for the duration of the block, and yield its process once it responds.

    Args:
        home: The home whose `prefect` directory has the database and the log.
        host: The address to listen on.
        port: The port to listen on.
        token: The secret that clients must present.
        is_persistent: Whether the server has a UI and starts scheduled runs.
        during_startup: Called while the server starts, so that other initialization overlaps with it.
    """
    prefect_home, url = home / "prefect", format_local_url(host, port)
    environment = {
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
        "PREFECT_SERVER_UI_ENABLED": "true",
        "PREFECT_SERVER_UI_API_URL": "/api",
        # Otherwise Prefect copies its UI into its own package, which may be read-only.
        UI_DIRECTORY_VARIABLE: str(prefect_home / "ui"),
        "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "true",
        "PREFECT_SERVER_API_AUTH_STRING": format_login(token),
        TOKEN_VARIABLE: token,
        # The server's console is its log file.
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        **BATCHED_RECORDING,
        **({} if is_persistent else PRIVATE_SERVER_SETTINGS),
    }
    arguments = ["--factory", "flows.service.prefect_middleware:create_app", "--no-access-log"]
    arguments += ["--host", host, "--port", str(port)]
    log_path = prefect_home / ("server.log" if is_persistent else "private-server.log")
    (prefect_home / "ui").mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        # Two servers must not create the database concurrently.
        with FileLock(prefect_home / "start.lock"):
            if not any(map(os.environ.get, DATABASE_VARIABLES)):
                database_path = prepare_database(prefect_home)
                initialize_database(database_path)
                environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = format_database_url(database_path)
            process = stack.enter_context(
                start_subprocess("uvicorn", arguments, log_path=log_path, environment=environment)
            )
            during_startup()
            wait_until_reachable(f"{url}/api/health", process, name="The Prefect server", log_path=log_path)
        yield process


@contextlib.contextmanager
def connect_prefect_server(home: Path, *, during_startup: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Configure this process to use a Prefect server. If `has_server(home)` is false, start one for the block.

    `during_startup` is called only if a server is started, and overlaps with its start-up.
    """
    if api_url := os.environ.get("PREFECT_API_URL"):
        os.environ.update(NO_TELEMETRY | NO_CONSOLE_LOGS)
        configure_proxies()
        redirect_if_read_only("PREFECT_HOME", Path("~/.prefect"))
        service = find_running_service(home)
        if service and service.login and _normalize_url(api_url) == _normalize_url(service.api_url):
            os.environ["PREFECT_API_AUTH_STRING"] = service.login
        _check_connection(api_url)
        yield
    elif service := find_running_service(home):
        configure_prefect_client(home, service.api_url, service.login)
        yield
    else:
        port, token = find_free_port(), generate_token()
        configure_prefect_client(home, f"{format_local_url(LOOPBACK, port)}/api", format_login(token))
        with start_server_process(
            home, LOOPBACK, port, token=token, is_persistent=False, during_startup=during_startup
        ):
            try:
                yield
            finally:
                _flush_events()


def _normalize_url(url: str) -> str:
    return url.rstrip("/").replace("//localhost:", f"//{LOOPBACK}:")


def _check_connection(api_url: str) -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        try:
            client.read_flows(limit=1)
        except Exception as error:
            raise ShotcallerError(
                f"The Prefect server at {api_url} can't be used ({type(error).__name__}).\n"
                "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING, or unset them to use a private server."
            ) from None


def _flush_events() -> None:
    """Send the logs and task states that Prefect has queued. Call it before the server stops."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=FLUSH_TIMEOUT_SECONDS)
    EventsWorker.drain_all(timeout=FLUSH_TIMEOUT_SECONDS)
