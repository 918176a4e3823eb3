"""Handling SIGTERM and SIGHUP like SIGINT, so that flow run states are saved and subprocesses are stopped."""

import os
import signal
from types import FrameType


def install_termination_handlers() -> None:
    """Raise `KeyboardInterrupt` on SIGTERM, and on SIGHUP unless `nohup` has disabled it."""
    terminal_descriptors = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def handle_hangup(signal_number: int, frame: FrameType | None) -> None:
        # The kernel and the shell each send one, and the second must not interrupt the clean-up.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        # Writing to a closed terminal raises EIO.
        for descriptor in terminal_descriptors:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handle_hangup)
