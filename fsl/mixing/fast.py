"""The in-process renderer. It follows Scaper's chain: pitch, tempo, loudness, gain, fades, placement."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fsl.audio.loudness import measure_integrated_lufs
from fsl.mixing.layers import LayerReader
from fsl.mixing.noise import VARIED_NOISE_ID
from fsl.mixing.render_settings import RenderSettings
from fsl.mixing.rows import EventRow, SoundscapeRow
from fsl.mixing.stretch import measure_peak, shift_and_stretch
from fsl.sources.decoded_cache import SourceAudioReader

DEFAULT_SETTINGS = RenderSettings()


class FastRenderer:
    """Renders at `sources.rate` Hz. `noise_seed` seeds the generated background noise and the simulated rooms."""

    def __init__(self, sources: SourceAudioReader, noise_seed: int) -> None:
        self.rate = sources.rate
        self._sources, self._layers = sources, LayerReader(sources, noise_seed)
        self._noise_lufs: dict[tuple[int, float, float], float] = {}

    def render_soundscape(self, soundscape: SoundscapeRow, events: Sequence[EventRow]) -> NDArray[np.float32]:
        """Return the mixture, shape (samples,), within [-1, 1]."""
        if math.isnan(soundscape.background_lufs):
            return self._render_unmixed(soundscape, events[0])
        mixture, settings = self.render_background(soundscape), RenderSettings.from_row(soundscape)
        for event in events:
            start = int(self.rate * event.onset)
            audio = self.render_event(event, soundscape.background_lufs, settings)[: len(mixture) - start]
            mixture[start : start + len(audio)] += audio
        # One gain for the entire mixture preserves every SNR.
        peak = measure_peak(mixture)
        return mixture / np.float32(peak) if peak > 1 or settings.peak_normalization else mixture

    def _render_unmixed(self, soundscape: SoundscapeRow, event: EventRow) -> NDArray[np.float32]:
        audio = self._sources.read_excerpt(event.source_id, event.source_time, event.source_seconds)
        padding = round(soundscape.seconds * self.rate) - len(audio)
        return np.pad(audio, (0, padding)) / np.float32(max(1, measure_peak(audio)))

    def render_background(self, soundscape: SoundscapeRow) -> NDArray[np.float32]:
        """Return the background at `soundscape.background_lufs`, shape (samples,)."""
        excerpt_key = (soundscape.background_id, soundscape.background_time, soundscape.seconds)
        noise = self._layers.read_background(soundscape)
        if excerpt_key not in self._noise_lufs or soundscape.background_id == VARIED_NOISE_ID:
            if not noise.any():
                # A dropout in a background recording has no loudness to scale.
                return noise
            self._noise_lufs[excerpt_key] = measure_integrated_lufs(noise, self.rate)
        return noise * _convert_decibels_to_gain(soundscape.background_lufs - self._noise_lufs[excerpt_key])

    def render_event(
        self, event: EventRow, background_lufs: float, settings: RenderSettings = DEFAULT_SETTINGS
    ) -> NDArray[np.float32]:
        """Return one event, shape (samples,): shifted, stretched, faded, and `event.snr` dB above `background_lufs`."""
        audio, direct_length = self._layers.read_event(event)
        audio = shift_and_stretch(audio, self.rate, semitones=event.semitones, stretch=event.stretch)
        # The decay of a reverberant event is not part of its loudness.
        lufs = measure_integrated_lufs(audio[: max(1, round(direct_length * event.stretch))], self.rate)
        audio *= _convert_decibels_to_gain(background_lufs + event.snr - lufs)
        fade_in = _make_fade_window(int(settings.fade_in_seconds * self.rate))[: len(audio)]
        fade_out = _make_fade_window(int(settings.fade_out_seconds * self.rate))[: len(audio)]
        audio[: len(fade_in)] *= fade_in
        audio[len(audio) - len(fade_out) :] *= fade_out[::-1]
        return audio


@lru_cache(maxsize=16)
def _make_fade_window(sample_count: int) -> NDArray[np.float32]:
    return np.sin(np.linspace(0, np.pi / 2, sample_count), dtype=np.float32)


def _convert_decibels_to_gain(decibels: float) -> np.float32:
    return np.float32(10 ** (decibels / 20))
