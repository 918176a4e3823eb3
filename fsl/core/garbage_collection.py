"""Keeping long-lived objects away from the cyclic garbage collector."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def freeze_allocations() -> Iterator[None]:
    """Run no collection during the block, and exclude every object that exists after it from later collections.

    Use it around the import of a large library, whose objects would be scanned repeatedly, and again at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
