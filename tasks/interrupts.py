"""Delaying stop signals in code that an asynchronous exception would leave inconsistent."""

import contextlib
import signal
import threading
from collections.abc import Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def defer_stop_signals() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM after the block. Raised in Prefect's client, one can be lost or leave a lock held."""
    # Handlers run only in the main thread, so no other is interrupted.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received_number in dict.fromkeys(received):
            signal.raise_signal(received_number)
