"""Compiling functions with numba, without losing their type annotations."""

from collections.abc import Callable
from typing import Literal, cast

import numba


def compile_function[**P, R](
    *, fastmath: bool | set[str], inline: Literal["always", "never"] = "never"
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a `numba.njit` decorator that caches on disk and releases the GIL. The parameters are numba's."""
    decorator = numba.njit(cache=True, nogil=True, fastmath=fastmath, inline=inline)
    return cast("Callable[[Callable[P, R]], Callable[P, R]]", decorator)
