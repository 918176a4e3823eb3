"""A thread pool with one torch thread per worker, which is faster on small inputs than splitting each operation."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Self

import torch

from fsl.machine import get_default_worker_count


class WorkerPool:
    """A context manager. `worker_count` defaults to one for each usable core."""

    def __init__(self, worker_count: int | None = None) -> None:
        self.worker_count = worker_count or get_default_worker_count()
        self._torch_thread_count = torch.get_num_threads()
        self._executor = ThreadPoolExecutor(self.worker_count, initializer=torch.set_num_threads, initargs=(1,))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._executor.shutdown(cancel_futures=True)
        # The initializer also changed the default for threads that start later.
        torch.set_num_threads(self._torch_thread_count)

    def map_ordered[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `function(item)` in order, reading only a few items ahead."""
        return self._executor.map(function, items, buffersize=2 * self.worker_count)
