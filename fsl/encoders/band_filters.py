"""Triangular frequency bands that cover any sample rate's whole spectrum, for spectrogram images."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Bands are evenly spaced below this fraction of the Nyquist frequency, and logarithmically above it.
LINEAR_FRACTION, SUSTAINED_LINEAR_FRACTION = 0.3, 0.08


def compute_band_edges(band_count: int, is_sustained: bool) -> NDArray[np.float64]:
    """Return `band_count + 2` fractions of the Nyquist frequency. `is_sustained` gives finer low bands."""
    fraction = SUSTAINED_LINEAR_FRACTION if is_sustained else LINEAR_FRACTION
    return fraction * np.sinh(np.linspace(0, np.arcsinh(1 / fraction), band_count + 2))


@lru_cache(maxsize=8)
def build_filter_bank(band_count: int, fft_length: int, is_sustained: bool, device: torch.device) -> Tensor:
    """Return weights of shape (band_count, fft_length // 2 + 1), whose rows sum to 1."""
    edges, bins = compute_band_edges(band_count, is_sustained), np.linspace(0, 1, fft_length // 2 + 1)
    half_widths = np.maximum((edges[2:] - edges[:-2]) / 2, bins[1])
    weights = np.maximum(0, 1 - np.abs(bins - edges[1:-1, None]) / half_widths[:, None])
    return torch.tensor(weights / weights.sum(axis=1, keepdims=True), dtype=torch.float32, device=device)
