"""`shotcaller dashboard`, and the server process that `review` shares."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from flows.service.addresses import LOOPBACK, format_local_url, is_loopback
from fsl.errors import ShotcallerError
from shotcaller.cli.options import DashboardPortOption, HomeOption
from shotcaller.cli.output import print_lines

DEFAULT_DASHBOARD_PORT = 8501

# Runs a server for the duration of its block, and yields its login URL and process.
type ServerContext = contextlib.AbstractContextManager[tuple[str, subprocess.Popen[bytes]]]


def serve_dashboard_command(*, port: DashboardPortOption = DEFAULT_DASHBOARD_PORT, home: HomeOption) -> None:
    """Serve charts of the results to a browser on this machine."""
    serve_until_interrupted("Dashboard", lambda token: start_dashboard_server(home, port, token=token))


def serve_until_interrupted(title: str, start_server: Callable[[str], ServerContext]) -> None:
    """Call `start_server` with a new token, print the login URL after `title`, and wait for Ctrl-C."""
    from fsl.store.service_discovery import generate_token

    token = generate_token()
    with (
        # The file's mode is 0600, and it is outside the home, which may be read-only.
        tempfile.NamedTemporaryFile("w", prefix="shotcaller-token-") as token_file,
        start_server(token) as (login_url, process),
        contextlib.suppress(KeyboardInterrupt),
    ):
        print(token, file=token_file, flush=True)
        print_lines(f"{title + ':':<10} {login_url}  (Ctrl-C stops it)", f"Token:     in {token_file.name}")
        raise ShotcallerError(f"The {title.lower()} stopped with exit code {process.wait()}.")


def start_dashboard_server(home: Path, port: int, host: str = LOOPBACK, *, token: str | None = None) -> ServerContext:
    """Run the dashboard in a subprocess for the duration of the block, and yield its login URL and process.

    Args:
        home: The directory whose runs it shows.
        port: The port to listen on, or 0 for any free port.
        host: The address to listen on.
        token: The login token. By default a new token is generated.
    """
    return start_page_server("dashboard.server", "The dashboard", {"SHOTCALLER_HOME": str(home)}, port, host, token)


@contextlib.contextmanager
def start_page_server(
    module: str, name: str, environment: Mapping[str, str], port: int, host: str, token: str | None
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """As `start_dashboard_server`, for any `module` that takes Streamlit's options. Errors call the server `name`."""
    from flows.service.subprocesses import find_free_port, start_subprocess, wait_until_reachable
    from fsl.store.service_discovery import TOKEN_VARIABLE, format_login_url, generate_token

    port = find_free_port(port, host=host)
    token = token or generate_token()
    arguments = [json.dumps(_build_streamlit_settings(host, port))]
    # The log is outside the home, which may be read-only.
    with tempfile.NamedTemporaryFile(prefix="shotcaller-dashboard-", suffix=".log", delete=False) as log_file:
        log_path = Path(log_file.name)
    environment = {**environment, TOKEN_VARIABLE: token}
    with start_subprocess(module, arguments, log_path=log_path, environment=environment) as process:
        url = format_local_url(host, port)
        wait_until_reachable(f"{url}/_stcore/health", process, name=name, log_path=log_path)
        log_path.unlink()
        yield format_login_url(url, token), process


def _build_streamlit_settings(host: str, port: int) -> dict[str, object]:
    settings: dict[str, object] = {
        "server.address": host,
        # Otherwise Streamlit queries a web service for this machine's public address.
        "browser.serverAddress": LOOPBACK,
        "logger.hideWelcomeMessage": True,
        "server.port": port,
        "server.headless": True,
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": False,
        "client.toolbarMode": "viewer",
        "client.showErrorLinks": False,
    }
    if is_loopback(host):
        # This prevents DNS rebinding, where a web page resolves its own host name to 127.0.0.1.
        settings["server.allowedHosts"] = [LOOPBACK, "localhost"]
    return settings
