"""Computing fixed chunks of a tensor on all cores. Unlike torch's own threads, the result is the same on any number."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

# The number of values in one chunk, which fits in the CPU cache.
CHUNK_VALUE_COUNT = 2**19


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.process_cpu_count(), "chunk", torch.set_num_threads, (1,))


def map_chunks[Result](function: Callable[[slice], Result], shape: Sequence[int]) -> list[Result]:
    """Call `function` with each chunk of the first axis of a tensor of `shape`, and return the results in order."""
    chunk_size = max(1, CHUNK_VALUE_COUNT // math.prod(shape[1:]))
    chunks = [slice(start, start + chunk_size) for start in range(0, shape[0], chunk_size)]
    # Embedding runs in inference mode, with a process on each core already.
    if len(chunks) == 1 or torch.is_inference_mode_enabled():
        return list(map(function, chunks))
    return list(_get_thread_pool().map(function, chunks))
