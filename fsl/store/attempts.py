"""Attempts: unfinished runs. Each claims the artifacts that it needs, which excludes them from pruning."""

import contextlib
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypedDict, Unpack, cast

from filelock import FileLock, Timeout

from fsl.files.atomic import write_file_atomically
from fsl.store.artifacts import Store

CLAIMS_FILE = "claims"
DETAILS_FILE = "attempt.json"

# Why an attempt ended early, other than by a failure.
type StopReason = Literal["cancelled", "paused", "interrupted"]


class AttemptDetails(TypedDict, total=False):
    """The content of `attempt.json`."""

    name: str
    flow_run: str | None
    series: str | None
    stage: str
    error: str
    stop_reason: StopReason


@dataclass(frozen=True)
class Attempt:
    """An unfinished run in `store`, whose state is in `directory`."""

    store: Store
    directory: Path

    def claim_artifacts(self, artifact_names: Iterable[str]) -> None:
        """Exclude `artifact_names`, each `kind/key`, from pruning. Call this before checking that they exist."""
        with self.store.create_pruning_lock(), (self.directory / CLAIMS_FILE).open("a") as file:
            file.writelines(f"{name}\n" for name in artifact_names)

    @property
    def claims(self) -> set[str]:
        """The `kind/key` of every claimed artifact."""
        try:
            return set((self.directory / CLAIMS_FILE).read_text().split())
        except FileNotFoundError:
            return set()

    @property
    def details(self) -> AttemptDetails:
        """The recorded details, which are empty if their file is missing or invalid."""
        try:
            return cast("AttemptDetails", dict(json.loads((self.directory / DETAILS_FILE).read_bytes())))
        except OSError, ValueError:
            return {}

    def update_details(self, **details: Unpack[AttemptDetails]) -> None:
        """Merge `details` into the recorded details."""
        with write_file_atomically(self.directory / DETAILS_FILE) as file:
            file.write(json.dumps(self.details | details).encode())

    @property
    def lock_path(self) -> Path:
        """The file that the attempt's process locks while it runs."""
        return self.directory.with_name(f"{self.directory.name}.lock")

    @property
    def is_live(self) -> bool:
        """Whether the attempt's process is still running."""
        return is_lock_held(self.lock_path)

    def discard_state(self) -> None:
        """Delete the attempt's directory and lock file, which releases its claims."""
        shutil.rmtree(self.directory, ignore_errors=True)
        self.lock_path.unlink(missing_ok=True)


def is_lock_held(lock_path: Path) -> bool:
    """Return whether a process holds `lock_path`. The operating system releases a lock when its process exits."""
    if not lock_path.exists():
        return False
    try:
        with FileLock(lock_path, timeout=0):
            return False
    except Timeout:
        return True


@contextlib.contextmanager
def track_attempt(home: Path, *, keep_failure: bool = True, **details: Unpack[AttemptDetails]) -> Iterator[Attempt]:
    """Yield an attempt that is live during the block, and is deleted if the block succeeds.

    Args:
        home: The directory of the store.
        keep_failure: If the block raises, retain the attempt and its error message until it is pruned.
        details: The initial details.
    """
    attempt_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
    attempt = Attempt(Store(home), home / "attempts" / attempt_id)
    attempt.directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(attempt.lock_path):
        attempt.directory.mkdir()
        try:
            attempt.update_details(**details)
            yield attempt
        except BaseException as error:
            if keep_failure:
                with contextlib.suppress(OSError):
                    attempt.update_details(error=str(error) or type(error).__name__)
            else:
                attempt.discard_state()
            raise
        attempt.discard_state()


def mark_interrupted(attempts: Iterable[Attempt]) -> None:
    """Record a stop for each of `attempts` whose process has ended without recording one."""
    for attempt in attempts:
        # A finished attempt has no directory.
        with contextlib.suppress(OSError):
            if attempt.directory.is_dir() and not attempt.is_live and "stop_reason" not in attempt.details:
                attempt.update_details(stop_reason="interrupted")


def list_attempts(home: Path) -> list[Attempt]:
    """Return the attempts in `home`, newest first."""
    return [Attempt(Store(home), directory) for directory in sorted(home.glob("attempts/*/"), reverse=True)]
