"""Fixed-size audio fingerprints, from which `fsl.sources.grouping` infers which files share a recording."""

from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating]

FINGERPRINT_DTYPE = np.dtype("<f2")
FRAME_SECONDS = 0.128
# At 75% overlap the squared Hann windows sum to a constant, so an encoder delay leaves the spectrum unchanged.
HOPS_PER_FRAME = 4
EXCERPT_SECONDS = 10
FADE_SECONDS = 0.5
# 448 bins of 7.8 Hz end at 3.5 kHz, which a copy at 8 kHz retains.
SPECTRUM_BIN_COUNT = 448
# Lossy codecs and requantization alter components further below the peak than this.
SPECTRUM_RANGE_DB = 50
TIMING_BAND_COUNT = 4
BAND_COUNT = 40
BACKGROUND_BIN_COUNT = 256
BACKGROUND_QUANTILE = 0.2
# Just below the quantization noise of 16-bit audio.
SILENCE_DB = -105.0
MIN_SIGNAL_DB = -96.0
# Acoustic backgrounds are broadband: below 3.5 kHz, nearly all their bands are within this range of the strongest.
BACKGROUND_RANGE_DB = 55
# Further below the foreground than this, a quantile measures spectral leakage or quantization, not a background.
FOREGROUND_RANGE_DB = 75
BOUNDARY_SAMPLE_COUNT = 96
# Resampling distorts a file's outermost samples, but hardly their means over 8 samples.
BOUNDARY_DECIMATIONS = (1, 8)

_FIELD_SIZES = (
    1,
    1,
    SPECTRUM_BIN_COUNT,
    2 * TIMING_BAND_COUNT,
    BAND_COUNT,
    BAND_COUNT,
    BACKGROUND_BIN_COUNT,
    *[BAND_COUNT] * 2,
    *[len(BOUNDARY_DECIMATIONS) * BOUNDARY_SAMPLE_COUNT] * 2,
)
FINGERPRINT_SIZE = sum(_FIELD_SIZES)


@dataclass(frozen=True)
class FingerprintFields:
    """Named views of the last axis of a fingerprint array. Levels are in dB; a silent file has zeros throughout."""

    background_flag: FloatArray  # 1 if there is broadband background noise
    spectrum_block: FloatArray  # which 3.5 kHz block `spectrum` covers, counted from 1
    spectrum: FloatArray  # long-term spectrum, relative to its peak
    timing: FloatArray  # per band, the energy's centroid and standard deviation in time, in seconds
    mean_bands: FloatArray  # mean level per band
    background_bands: FloatArray  # low quantile of the level per band
    background_spectrum: FloatArray  # low quantile per bin, which resolves hum
    head_bands: FloatArray  # first frame's level per band
    tail_bands: FloatArray  # last frame's level per band
    head_samples: FloatArray  # first samples, at each of BOUNDARY_DECIMATIONS
    tail_samples: FloatArray  # last samples, likewise

    @classmethod
    def from_array(cls, fingerprints: FloatArray) -> Self:
        """Return views of `fingerprints`, of shape (..., FINGERPRINT_SIZE)."""
        return cls(*(fingerprints[..., start:end] for start, end in pairwise(accumulate(_FIELD_SIZES, initial=0))))

    def has_signal(self) -> NDArray[np.bool_]:
        """Return whether each file has signal above the quantization noise of 16-bit audio."""
        return np.greater(self.spectrum_block[..., 0], 0)

    def has_background(self) -> NDArray[np.bool_]:
        """Return whether each file has broadband background noise, which clean synthetic sounds lack."""
        return np.greater(self.background_flag[..., 0], 0)


def compute_fingerprint(audio: FloatArray, sample_rate: int) -> NDArray[np.float16]:
    """Return a file's fingerprint, of shape (FINGERPRINT_SIZE,).

    `audio` is mono, finite, and of any length and float type. It may be a memory map: besides the digital silence
    at its ends, only 2 * EXCERPT_SECONDS are read. `sample_rate` is in Hz, at least 8,000, and must be the same
    for all fingerprints that are compared.
    """
    fingerprint = np.zeros(FINGERPRINT_SIZE, FINGERPRINT_DTYPE)
    excerpt = _read_excerpt(audio, sample_rate)
    if not len(excerpt) or excerpt.std() < 10 ** (MIN_SIGNAL_DB / 20):
        return fingerprint
    excerpt = excerpt - excerpt.mean()
    fields = FingerprintFields.from_array(fingerprint)
    frame_length = round(FRAME_SECONDS * sample_rate)
    hop_length = frame_length // HOPS_PER_FRAME
    powers = _compute_powers(sliding_window_view(np.pad(excerpt, frame_length), frame_length)[::hop_length])
    _write_content_fields(fields, powers, hop_length / sample_rate)

    filterbank = _build_filterbank(powers.shape[1])
    # Frames that overlap the padding or digital silence would lower the quantile.
    interior = powers[HOPS_PER_FRAME : -HOPS_PER_FRAME - 1]
    interior = interior[interior.mean(axis=1) > 10 ** (SILENCE_DB / 10)]
    if len(interior) >= HOPS_PER_FRAME:
        band_powers = interior @ filterbank
        fields.mean_bands[:] = _convert_to_db(band_powers.mean(axis=0))
        fields.background_bands[:] = _convert_to_db(np.quantile(band_powers, BACKGROUND_QUANTILE, axis=0))
        bin_powers = interior[:, 2 : 2 + BACKGROUND_BIN_COUNT]
        fields.background_spectrum[:] = _convert_to_db(np.quantile(bin_powers, 2 * BACKGROUND_QUANTILE, axis=0))
        low_bands = np.sort(fields.background_bands[filterbank[:SPECTRUM_BIN_COUNT].any(axis=0)])
        fields.background_flag[:] = low_bands[1] > max(
            low_bands[-1] - BACKGROUND_RANGE_DB, fields.mean_bands.max() - FOREGROUND_RANGE_DB, MIN_SIGNAL_DB
        )
    if len(audio) >= frame_length:
        frames = np.array([audio[:frame_length], audio[-frame_length:]], np.float32)
        fields.head_bands[:], fields.tail_bands[:] = _convert_to_db(_compute_powers(frames) @ filterbank)
        fields.head_samples[:] = _decimate_boundary(frames[0]).ravel()
        fields.tail_samples[:] = _decimate_boundary(frames[1, ::-1])[:, ::-1].ravel()
    return fingerprint


def _read_excerpt(audio: FloatArray, sample_rate: int) -> FloatArray:
    """Return `audio` without digital silence at its ends; if that is long, its first and last EXCERPT_SECONDS."""
    length = EXCERPT_SECONDS * sample_rate
    audio = audio[_count_leading_zeros(audio, length) :]
    audio = audio[: len(audio) - _count_leading_zeros(audio[::-1], length)]
    if len(audio) <= 2 * length:
        return np.asarray(audio, np.float32)
    fade = np.minimum(np.arange(length, dtype=np.float32) / (FADE_SECONDS * sample_rate), 1)
    return np.concatenate([audio[:length] * fade[::-1], audio[-length:] * fade], dtype=np.float32)


def _count_leading_zeros(audio: FloatArray, block_length: int) -> int:
    for start in range(0, len(audio), block_length):
        is_nonzero = audio[start : start + block_length] != 0
        if is_nonzero.any():
            return start + int(is_nonzero.argmax())
    return len(audio)


def _compute_powers(frames: FloatArray) -> FloatArray:
    """Return power spectra of shape (frames, bins), scaled so that white noise has its variance in each bin."""
    window = np.hanning(frames.shape[1]).astype(np.float32)
    spectra = scipy.fft.rfft(frames * (window / np.linalg.norm(window)))
    return np.asarray(spectra.real**2 + spectra.imag**2)


def _write_content_fields(fields: FingerprintFields, powers: FloatArray, hop_seconds: float) -> None:
    """Set the fields that are invariant to gain and delay: `spectrum_block`, `spectrum` and `timing`."""
    # The first two bins hold the DC offset, which codecs remove.
    block_count = (powers.shape[1] - 2) // SPECTRUM_BIN_COUNT
    blocks = powers[:, 2 : 2 + block_count * SPECTRUM_BIN_COUNT].reshape(len(powers), block_count, -1)
    energies = blocks.sum(axis=(0, 2))
    # The lowest block that has signal is the one most likely to be retained in a copy.
    block_index = int(np.argmax(energies > 1e-4 * energies.max()))
    block = blocks[:, block_index].astype(np.float64)
    spectrum = block.sum(axis=0)
    floor = spectrum.max() * 10 ** (-SPECTRUM_RANGE_DB / 10)
    fields.spectrum_block[:] = block_index + 1
    fields.spectrum[:] = 10 * np.log10((spectrum + floor) / spectrum.max())

    envelopes = block.reshape(len(block), TIMING_BAND_COUNT, -1).sum(axis=2)
    total_envelope = envelopes.sum(axis=1)
    # A band with no signal takes the timing of the total, not that of codec noise.
    envelopes += 1e-3 * total_envelope[:, None]
    envelopes /= envelopes.sum(axis=0)
    times = np.arange(len(block)) * hop_seconds
    times -= np.average(times, weights=total_envelope)
    centroids = times @ envelopes
    fields.timing[:] = np.concatenate([centroids, np.sqrt(np.maximum(times**2 @ envelopes - centroids**2, 0))])


@cache
def _build_filterbank(bin_count: int) -> FloatArray:
    """Return a (bin_count, BAND_COUNT) matrix that averages bins in mel-like bands, up to 90% of Nyquist or 16 kHz."""
    offset = 300 * FRAME_SECONDS
    last_bin = min(0.9 * bin_count, 16_000 * FRAME_SECONDS)
    edges = np.round(np.geomspace(2 + offset, last_bin + offset, BAND_COUNT + 1) - offset)
    bins = np.arange(bin_count)[:, None]
    return np.asarray(((bins >= edges[:-1]) & (bins < edges[1:])) / np.diff(edges), np.float32)


def _decimate_boundary(samples: FloatArray) -> FloatArray:
    """Return the first BOUNDARY_SAMPLE_COUNT block means of `samples`, a row for each of BOUNDARY_DECIMATIONS."""
    return np.array(
        [samples[: BOUNDARY_SAMPLE_COUNT * factor].reshape(-1, factor).mean(axis=1) for factor in BOUNDARY_DECIMATIONS]
    )


def _convert_to_db(powers: FloatArray) -> FloatArray:
    return np.asarray(10 * np.log10(powers + 10 ** (SILENCE_DB / 10)))
