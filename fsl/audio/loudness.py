"""Integrated loudness (ITU-R BS.1770) of mono audio, measured as Scaper measures it."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray
from pyloudnorm import IIRfilter

from fsl.core.compilation import compile_function

HOP_SECONDS = 0.1
HOPS_PER_BLOCK = 4
MIN_SECONDS = 0.5
OFFSET_DB = -0.691
ABSOLUTE_GATE_POWER = 10 ** ((-70 - OFFSET_DB) / 10)
RELATIVE_GATE = 0.1


def measure_integrated_lufs(audio: NDArray[np.floating], rate: int) -> float:
    """Return the loudness in LUFS of `audio` (samples,) at `rate` Hz. Audio under 0.5 s is tiled to that length."""
    if len(audio) < MIN_SECONDS * rate:
        audio = np.tile(audio, math.ceil(MIN_SECONDS * rate / len(audio)))
    return OFFSET_DB + 10 * math.log10(
        _compute_gated_power(audio, round(rate * HOP_SECONDS), _design_k_weighting(rate))
    )


@cache
def _design_k_weighting(rate: int) -> NDArray[np.float64]:
    """Return the two biquads' coefficients (b0, b1, b2, a1, a2), shape (2, 5)."""
    shelf = IIRfilter(4.0, 1 / math.sqrt(2), 1500.0, rate, "high_shelf")
    high_pass = IIRfilter(0.0, 0.5, 38.0, rate, "high_pass")
    return np.array([[*stage.b, *stage.a[1:]] for stage in (shelf, high_pass)])


@compile_function(fastmath={"contract"})
def _compute_gated_power(audio: NDArray[np.floating], hop_length: int, coefficients: NDArray[np.float64]) -> float:
    """Filter `audio` and return the mean power of the 400 ms blocks that pass both gates."""
    b0, b1, b2, a1, a2 = coefficients[0]
    d0, d1, d2, c1, c2 = coefficients[1]
    energies = np.zeros(round(len(audio) / hop_length))
    x1 = x2 = y1 = y2 = z1 = z2 = 0.0
    for index in range(len(energies)):
        energy = 0.0
        for x in audio[index * hop_length : (index + 1) * hop_length]:
            # The tiny constants keep the filters' state out of slow denormal numbers in digital silence.
            y = 1e-30 + b0 * x + b1 * x1 + b2 * x2 - a2 * y2 - a1 * y1
            z = 1e-30 + d0 * y + d1 * y1 + d2 * y2 - c2 * z2 - c1 * z1
            x2, x1, y2, y1, z2, z1 = x1, x, y1, y, z1, z
            energy += z * z
        energies[index] = energy
    block_powers = np.empty(len(energies) - HOPS_PER_BLOCK + 1)
    for index in range(len(block_powers)):
        block_powers[index] = energies[index : index + HOPS_PER_BLOCK].sum() / (HOPS_PER_BLOCK * hop_length)
    # Lower the absolute gate for a very quiet source, so that it is also mixed at the planned SNR.
    block_powers = block_powers[block_powers >= min(ABSOLUTE_GATE_POWER, RELATIVE_GATE * block_powers.max())]
    return float(block_powers[block_powers >= RELATIVE_GATE * block_powers.mean()].mean())
