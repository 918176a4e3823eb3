"""The current flow run's attempt and name, which the Runs page and Prefect's UI show."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import Pause, PrefectException, TerminationSignal
from prefect.runtime import flow_run

from fsl.store.attempts import Attempt, AttemptDetails, StopReason, list_attempts, track_attempt


@contextlib.contextmanager
def track_flow_attempt(home: Path, **details: Unpack[AttemptDetails]) -> Iterator[Attempt]:
    """Like `track_attempt`, but link the attempt to the current flow run, and tell a requested stop from a failure."""
    for earlier_attempt in list_attempts(home):
        earlier_details = earlier_attempt.details
        if earlier_details.get("flow_run") == flow_run.id and earlier_details.get("stop_reason") == "paused":
            earlier_attempt.discard_state()
    details["flow_run"] = flow_run.id
    with track_attempt(home, **details) as attempt:
        try:
            yield attempt
        except BaseException as error:
            if stop_reason := _find_stop_reason(error):
                attempt.update_details(stop_reason=stop_reason)
            raise


def _find_stop_reason(error: BaseException) -> StopReason | None:
    if isinstance(error, Pause):
        return "paused"
    if not isinstance(error, TerminationSignal | KeyboardInterrupt):
        return None
    # Prefect cancels a flow run with the same signal that stops a service.
    with contextlib.suppress(httpx.HTTPError, PrefectException), get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(flow_run.id)).state
        if state and (state.is_cancelling() or state.is_cancelled()):
            return "cancelled"
    return "interrupted"


def rename_scheduled_run(name: str) -> None:
    """Set the current flow run's name, if a schedule created it. A name that a user gave is kept."""
    with get_client(sync_client=True) as client:
        if client.read_flow_run(UUID(flow_run.id)).auto_scheduled:
            client.set_flow_run_name(UUID(flow_run.id), name)
