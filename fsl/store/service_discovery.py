"""Discovery of a running `shotcaller serve`, and its credentials."""

import contextlib
import json
import secrets
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fsl.errors import ShotcallerError
from fsl.files.atomic import write_file_atomically
from fsl.store.attempts import is_lock_held

PASSWORD_VARIABLE = "SHOTCALLER_PASSWORD"
# Passes the token to a server process. Other users can read a command line, but not an environment.
TOKEN_VARIABLE = "SHOTCALLER_TOKEN"
TOKEN_PARAMETER = "token"
TOKEN_FILE = "token"
USER_NAME = "shotcaller"
SERVICE_FILE = "serve.json"
LOCK_FILE = "serve.lock"


@dataclass(frozen=True)
class Service:
    """The Prefect API URL and login of a running service."""

    api_url: str
    # `shotcaller:TOKEN`. A server of release 0.2.0 may have none.
    login: str | None


def generate_token() -> str:
    """Return 192 random bits, in hexadecimal."""
    return secrets.token_hex(24)


def format_login(token: str) -> str:
    """Return the value of `PREFECT_API_AUTH_STRING` for `token`."""
    return f"{USER_NAME}:{token}"


def format_login_url(base_url: str, token: str) -> str:
    """Return the URL that starts a browser session on the server at `base_url`."""
    return f"{base_url}/?{TOKEN_PARAMETER}={token}"


def write_private_file(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, with permissions for its owner alone."""
    with write_file_atomically(path, permissions=0o600) as file:
        file.write(text.encode())


@contextlib.contextmanager
def acquire_service_lock(home: Path) -> Iterator[None]:
    """Hold the lock that allows one service per `home`. Its service and token files are deleted on entry and exit."""
    home.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home / LOCK_FILE, timeout=1))
        except Timeout:
            raise ShotcallerError(f"`shotcaller serve` is running for {home} already.") from None
        for path in (home / SERVICE_FILE, home / TOKEN_FILE):
            path.unlink(missing_ok=True)
            stack.callback(path.unlink, missing_ok=True)
        yield


def write_service_file(home: Path, service: Service) -> None:
    """Record `service` in `home`, for `find_running_service`. The caller must hold the service lock."""
    write_private_file(home / SERVICE_FILE, json.dumps(asdict(service)))


def find_running_service(home: Path) -> Service | None:
    """Return the service of `home`, or None if no process holds its lock or its service file is unreadable."""
    try:
        if not is_lock_held(home / LOCK_FILE):
            return None
        return Service(**json.loads((home / SERVICE_FILE).read_bytes()))
    except OSError, ValueError:
        return None
