"""A candidate's spectrogram and audio, at the time scale and in the frequency band of its class."""

import io
from dataclasses import dataclass

import numpy as np
import soundfile
from numpy.typing import NDArray

from dashboard.audio_preview import PLAYBACK_PEAK, encode_decibel_png
from fsl.audio.reader import resample_audio
from fsl.tagging.review.recordings import Recording
from fsl.tagging.review.records import Candidate

PLAYBACK_SAMPLE_RATE = 48_000
# A band whose top is outside this range is played at another speed, which brings it below `SHIFTED_MAX_HERTZ`.
AUDIBLE_HERTZ = (60, 16_000)
SHIFTED_MAX_HERTZ = 12_000
SPEEDS = (1 / 20, 1 / 10, 1 / 4, 1, 10)
# On each side, in seconds of playback at the automatic speed.
CONTEXT_SECONDS = 1.0
FADE_SECONDS = 0.005
COLUMN_COUNT, ROW_COUNT = 1_200, 256
BAND_HEADROOM = 2.5
MIN_WINDOW_LENGTH = 64
DYNAMIC_RANGE_DB = (30, 70)


@dataclass(frozen=True)
class CandidatePreview:
    """`png` spans `start` to `end` seconds of the recording, and 0 to `max_hertz`. `wav` has the same interval."""

    wav: bytes
    png: bytes
    start: float
    end: float
    max_hertz: float


def select_speed(high_hertz: float) -> float:
    """Return the playback speed that makes a band audible whose top is `high_hertz`."""
    if high_hertz < AUDIBLE_HERTZ[0]:
        return 10
    if high_hertz <= AUDIBLE_HERTZ[1]:
        return 1
    return 1 / 10 if high_hertz / 10 <= SHIFTED_MAX_HERTZ else 1 / 20


def render_preview(
    recording: Recording, candidate: Candidate, high_hertz: float, speed: float, context_scale: float = 1.0
) -> CandidatePreview:
    """Render `candidate` with `context_scale` times the default context. Its class's band ends at `high_hertz`."""
    margin = context_scale * max(CONTEXT_SECONDS * select_speed(high_hertz), (candidate.end - candidate.start) / 4)
    audio, start = recording.read_audio(candidate.start - margin, candidate.end + margin)
    audio -= audio.mean()
    rate = recording.sample_rate
    # Sounds that a class is confused with are often outside its band, so at least 8 kHz of audible sound is shown.
    max_hertz = min(rate / 2, max(BAND_HEADROOM * high_hertz, 8_000 if high_hertz > 500 else 0))
    png = _render_spectrogram(resample_audio(audio, rate, 2 * max_hertz))
    return CandidatePreview(_encode_wav(audio, rate * speed), png, start, start + len(audio) / rate, max_hertz)


def _encode_wav(audio: NDArray[np.float32], sample_rate: float) -> bytes:
    """Browsers accept a limited range of sample rates, so the audio is resampled."""
    samples = resample_audio(audio, sample_rate, PLAYBACK_SAMPLE_RATE)
    distances = np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1])
    samples = samples * np.minimum(1, distances / (FADE_SECONDS * PLAYBACK_SAMPLE_RATE))
    buffer = io.BytesIO()
    gain = PLAYBACK_PEAK / np.abs(samples).max(initial=1e-9)
    soundfile.write(buffer, samples * gain, PLAYBACK_SAMPLE_RATE, format="WAV")
    return buffer.getvalue()


def _render_spectrogram(audio: NDArray[np.float32]) -> bytes:
    """Return a PNG with a linear frequency axis. The window's length balances the blur in time and in frequency."""
    window_length = max(MIN_WINDOW_LENGTH, round((2 * len(audio)) ** 0.5 * 0.75), 2 * len(audio) // COLUMN_COUNT)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(audio, window_length // 2 + 1), window_length)
    frames = windows[np.linspace(0, len(windows) - 1, COLUMN_COUNT).astype(int)] * np.hanning(window_length)
    power = np.abs(np.fft.rfft(frames, max(window_length, 2 * ROW_COUNT))) ** 2
    row_starts = np.linspace(0, power.shape[1], ROW_COUNT, endpoint=False).astype(int)
    decibels = 10 * np.log10(np.maximum.reduceat(power, row_starts, axis=1).T[::-1] + 1e-20)
    # The scale starts near the noise floor, so that a faint call is as visible as a loud one.
    dynamic_range = np.clip(decibels.max() - np.quantile(decibels, 0.3), *DYNAMIC_RANGE_DB)
    return encode_decibel_png(decibels, dynamic_range)
