"""Pairwise comparison of fingerprints. Each function takes two sets of n fingerprints and compares them row by row."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from fsl.audio.fingerprints import (
    BOUNDARY_SAMPLE_COUNT,
    SPECTRUM_BIN_COUNT,
    TIMING_BAND_COUNT,
    FingerprintFields,
    FloatArray,
)

PREDICTOR_ORDER = 12
MIN_DUPLICATE_CORRELATION = 0.8
# Maximum spectral distance in dB, and relative difference in timing.
DUPLICATE_TOLERANCES = (3.0, 0.06)
# Spectra are compared in full, and again up to 2.75 kHz, since lossy codecs cut a copy at 8 kHz off near 3 kHz.
DUPLICATE_BIN_COUNTS = (SPECTRUM_BIN_COUNT, 352)
# A sound with no background is noise-like if the lower tercile of its spectrum is above this level.
MIN_BROADBAND_LEVEL_DB = -40
# Distinct synthetic tones can be nearly equal, since they have no noise to differ in.
NOISELESS_DUPLICATE_TOLERANCES = (0.5, 0.015)
# Logistic regressions less their prior log odds, intercept first. `python -m benchmarks grouping --fit` prints them.
BACKGROUND_COEFFICIENTS = (4.74, -1.2, -0.64, -1.17, 10.76)
CONTINUATION_COEFFICIENTS = (6.86, -1.09, -0.48, -1.36, 7.77, -1.32, -0.89, -1.94)


def match_duplicates(first: FingerprintFields, second: FingerprintFields) -> NDArray[np.bool_]:
    """Return whether each pair holds the same audio, up to gain, delay, sample rate and codec."""
    is_broadband = (np.minimum(first.spectrum, second.spectrum) > MIN_BROADBAND_LEVEL_DB).mean(axis=1) > 2 / 3
    has_noise = first.has_background() | second.has_background() | is_broadband
    max_distance, max_timing = np.where(has_noise[:, None], DUPLICATE_TOLERANCES, NOISELESS_DUPLICATE_TOLERANCES).T
    is_similar = np.zeros(len(has_noise), np.bool_)
    for bin_count in DUPLICATE_BIN_COUNTS:
        first_spectrum, second_spectrum = first.spectrum[:, :bin_count], second.spectrum[:, :bin_count]
        is_correlated = _correlate_detail(first_spectrum, second_spectrum) > MIN_DUPLICATE_CORRELATION
        is_similar |= is_correlated & ((first_spectrum - second_spectrum).std(axis=1) < max_distance)
    spread = (first.timing + second.timing)[:, TIMING_BAND_COUNT:].mean(axis=1) / 2
    is_similar &= compute_rms(first.timing - second.timing) < max_timing * (spread + 1e-3)
    is_similar &= first.spectrum_block[:, 0] == second.spectrum_block[:, 0]
    return is_similar


def score_background(first: FingerprintFields, second: FingerprintFields) -> FloatArray:
    """Return the log-likelihood ratio, in nats, of one recording against two recordings of one class."""
    intercept, *weights = BACKGROUND_COEFFICIENTS
    return np.asarray(compute_background_features(first, second) @ weights + intercept)


def score_continuation(first: FingerprintFields, second: FingerprintFields) -> FloatArray:
    """Return the log-likelihood ratio, in nats, that `second` starts where `first` ends."""
    intercept, *weights = CONTINUATION_COEFFICIENTS
    return np.asarray(compute_continuation_features(first, second) @ weights + intercept)


def compute_background_features(first: FingerprintFields, second: FingerprintFields) -> FloatArray:
    """Return (n, 4): log distances of background level, background shape and mean level; correlation of hum."""
    difference = first.background_bands - second.background_bands
    distances = [
        compute_rms(difference),
        compute_rms(difference - uniform_filter1d(difference, 7)),
        compute_rms(first.mean_bands - second.mean_bands),
    ]
    correlation = _correlate_detail(first.background_spectrum, second.background_spectrum)
    return np.column_stack([*np.log(np.add(distances, 0.5)), correlation])


def compute_continuation_features(first: FingerprintFields, second: FingerprintFields) -> FloatArray:
    """Return (n, 7): the background features; at the boundary, log spectral distance and each discontinuity."""
    tails = first.tail_samples.reshape(-1, BOUNDARY_SAMPLE_COUNT)
    heads = second.head_samples.reshape(-1, BOUNDARY_SAMPLE_COUNT)
    distance = compute_rms(first.tail_bands - second.head_bands)
    discontinuities = _compute_discontinuity(tails, heads).reshape(len(distance), -1)
    return np.column_stack([compute_background_features(first, second), np.log(distance + 0.5), discontinuities])


def compute_rms(values: FloatArray) -> FloatArray:
    """Return the root mean square over the last axis."""
    return np.asarray(np.sqrt((values**2).mean(axis=-1)))


def _correlate_detail(first: FloatArray, second: FloatArray) -> FloatArray:
    """Correlate spectra less their local means. `tanh` keeps a few strong harmonics from dominating."""
    first, second = (np.tanh((spectra - uniform_filter1d(spectra, 15)) / 3) for spectra in (first, second))
    return np.asarray((first * second).mean(axis=1) / (compute_rms(first) * compute_rms(second) + 1e-6))


def _compute_discontinuity(tails: FloatArray, heads: FloatArray) -> FloatArray:
    """Return the log ratio of the linear prediction error across each boundary to that of independent signals.

    The error is the sum of a term from each side. The terms cancel if `heads` continues `tails`, which gives
    a negative value. Unrelated signals give about 0, and so does white noise, which is unpredictable.
    """
    sides = np.stack([tails, heads], axis=1).astype(np.float64)
    sides -= sides.mean(axis=(1, 2), keepdims=True)
    windows = sliding_window_view(sides, PREDICTOR_ORDER + 1, axis=2).reshape(len(sides), -1, PREDICTOR_ORDER + 1)
    covariance = windows.mT @ windows
    ridge = (1e-6 * covariance[:, :1, :1] + 1e-18) * np.eye(PREDICTOR_ORDER)
    predictor = np.linalg.solve(covariance[:, :-1, :-1] + ridge, covariance[:, :-1, -1:])
    error_filter = np.concatenate([-predictor, np.ones((len(sides), 1, 1))], axis=1)
    padded = np.zeros((len(sides), 2, 2 * PREDICTOR_ORDER))
    padded[:, 0, :PREDICTOR_ORDER] = sides[:, 0, -PREDICTOR_ORDER:]
    padded[:, 1, PREDICTOR_ORDER:] = sides[:, 1, :PREDICTOR_ORDER]
    terms = (sliding_window_view(padded, PREDICTOR_ORDER + 1, axis=2) @ error_filter[:, None])[..., 0]
    errors = (terms.sum(axis=1) ** 2).sum(axis=1)
    independent_errors = (terms**2).sum(axis=(1, 2))
    return np.asarray(np.log((errors + 1e-18) / (independent_errors + 1e-18)))
