"""Profiling an encoder on a run's clips, to select its precision and record its throughput."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fsl.config.encoder_registry import EncoderProfile
from fsl.encoders.base import Encoder, embed_audio

MIN_STANDARDISED_COSINE = 0.99


def profile_encoder(
    encoder: Encoder, clips: Sequence[NDArray[np.float32]], *, device: str, precision: str
) -> EncoderProfile:
    """Measure `encoder` on `clips`, each of shape (samples,) at `encoder.rate` Hz.

    `precision="auto"` selects bfloat16 only if `device` supports it natively and every clip's standardized cosine
    is at least MIN_STANDARDISED_COSINE.
    """
    parameter_count = sum(parameter.numel() for parameter in encoder.parameters())
    cosine = None
    if precision == "auto":
        if parameter_count and has_bfloat16(device):
            cosine = _measure_bfloat16_cosine(encoder, clips, device)
        precision = "bfloat16" if cosine is not None and cosine >= MIN_STANDARDISED_COSINE else "float32"
    embed_audio(encoder, clips[:2], device=device, precision=precision)
    start_time = time.perf_counter()
    embeddings = embed_audio(encoder, clips, device=device, precision=precision)
    return {
        "precision": precision,
        "standardised_cosine": cosine,
        "parameters": parameter_count,
        "dimensions": embeddings.shape[1],
        "clips_per_second": round(len(clips) / (time.perf_counter() - start_time), 1),
        "device": device.partition(":")[0],
    }


def _measure_bfloat16_cosine(encoder: Encoder, clips: Sequence[NDArray[np.float32]], device: str) -> float | None:
    """Return the lowest standardised cosine between float32 and bfloat16 embeddings, or None if bfloat16 fails."""
    reference = embed_audio(encoder, clips, device=device, precision="float32")
    try:
        bfloat16_embeddings = embed_audio(encoder, clips, device=device, precision="bfloat16")
    except Exception:
        # The same clips just passed in float32, so the precision is the cause: an unsupported operator or a NaN.
        return None
    return float(compute_standardized_cosines(reference, bfloat16_embeddings).min())


def has_bfloat16(device: str) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulation is slower than float32."""
    if device != "cpu":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def compute_standardized_cosines(
    reference: NDArray[np.floating], approximation: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Return the row-wise cosines of two (clips, dimensions) arrays, standardized by `reference`'s columns.

    The plain cosine is dominated by the mean of all clips, so it is insensitive to rounding error.
    """
    mean, deviation = reference.mean(axis=0), reference.std(axis=0)
    deviation = np.maximum(deviation, 1e-4 * deviation.mean() + 1e-12)
    standardized_reference, standardized_approximation = (
        (reference - mean) / deviation,
        (approximation - mean) / deviation,
    )
    norms = np.linalg.norm(standardized_reference, axis=1) * np.linalg.norm(standardized_approximation, axis=1)
    return np.asarray((standardized_reference * standardized_approximation).sum(axis=1) / np.maximum(norms, 1e-12))
