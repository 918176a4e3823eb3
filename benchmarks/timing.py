"""Wall-clock timing of a function call."""

import time
from collections.abc import Callable


def time_call[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Call `function`, and return the elapsed seconds and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result
