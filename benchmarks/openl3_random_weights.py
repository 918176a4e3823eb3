"""Seeded random weights and test signals for OpenL3. They verify the arithmetic, and are not pretrained."""

import itertools
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

CHANNELS = (1, 64, 64, 128, 128, 256, 256, 512, 512)
BATCH_NORM = ("gamma", "beta", "moving_mean", "moving_variance")


def generate_layers() -> list[tuple[str, dict[str, NDArray[np.float64]]]]:
    """Return the 16 weighted layers in network order. Kernels are (height, width, in, out)."""
    rng = np.random.RandomState(0)
    input_norm = [np.array([value]) for value in (1.0, 0.0, -30.0, 100.0)]
    layers = [("batch_normalization_8", dict(zip(BATCH_NORM, input_norm, strict=True)))]
    for index, (inputs, outputs) in enumerate(itertools.pairwise(CHANNELS)):
        is_last = index == 7
        kernel = rng.normal(0, np.sqrt(2 / (9 * inputs)), (3, 3, inputs, outputs))
        conv = {"kernel": kernel, "bias": rng.normal(0, 0.1, outputs)}
        # As in Keras, the numbers in the names are not layer indices.
        layers.append(("audio_embedding_layer" if is_last else f"conv2d_{index + 7}", conv))
        if not is_last:
            gamma, beta, mean = rng.uniform(0.5, 1.5, outputs), rng.normal(0, 0.1, outputs), rng.normal(0, 0.1, outputs)
            norm = (gamma, beta, mean, rng.uniform(0.5, 1.5, outputs))
            layers.append((f"batch_normalization_{index + 9}", dict(zip(BATCH_NORM, norm, strict=True))))
    return layers


def generate_signals() -> NDArray[np.float32]:
    """Return 1 s signals at 48 kHz, of shape (5, 48000): chirp, noise, burst, quiet burst, silence."""
    rng = np.random.RandomState(1)
    time = np.arange(48_000) / 48_000
    chirp = 0.5 * np.sin(2 * np.pi * (100 * time + 4000 * time**2)) + rng.normal(0, 1e-2, time.size)
    noise = rng.normal(0, 0.1, time.size)
    burst = np.exp(-30 * np.abs(time - 0.5)) * np.sin(2 * np.pi * 880 * time) + rng.normal(0, 1e-2, time.size)
    return np.stack([chirp, noise, burst, burst / 100, np.zeros(time.size)]).astype(np.float32)


def write_weights(path: Path) -> Path:
    """Write the weights to `path` in the official files' Keras layout, including a layer without parameters."""
    layers = [("input_1", {}), *generate_layers()]
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = np.array([name for name, _ in layers], dtype="S")
        file.attrs["keras_version"] = np.bytes_("2.0.9")
        file.attrs["backend"] = np.bytes_("tensorflow")
        for name, weights in layers:
            group, names = file.create_group(name), [f"{name}/{key}:0" for key in weights]
            group.attrs["weight_names"] = np.array(names, dtype="S")
            for key, value in zip(names, weights.values(), strict=True):
                group[key] = value.astype(np.float32)
    return path
