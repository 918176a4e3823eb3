"""Randomness that depends only on a seed and an item's id, never on order, workers or machine."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray


def compute_stable_id(*parts: object) -> int:
    """Return a 63-bit integer that depends only on the text of `parts`."""
    text = "\x1f".join(map(str, parts)).encode(errors="surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "big") >> 1


def compute_stable_ids(names: Iterable[object]) -> NDArray[np.int64]:
    """Return `compute_stable_id` of each of `names`, shape (names,)."""
    return np.array([compute_stable_id(name) for name in names], dtype=np.int64)


def create_generator(seed: int, *purpose: object) -> np.random.Generator:
    """Return a generator whose stream depends only on `seed` and the text of `purpose`."""
    return np.random.default_rng(compute_stable_id(seed, *purpose))


def draw_uniform(seed: int, purpose: str, *ids: ArrayLike) -> NDArray[np.float64]:
    """Return a value in [0, 1) per element of the broadcast integer `ids`, determined by it, `seed` and `purpose`."""
    state = np.array([compute_stable_id(seed, purpose)], dtype=np.uint64)
    for part in ids:
        state = _mix_bits(state + _mix_bits(np.atleast_1d(part).astype(np.uint64)))
    return (state >> np.uint64(11)) * 2.0**-53


def _mix_bits(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values
