"""The audio of a soundscape's background and events before Scaper's chain. Both renderers and JAMS export share it."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from fsl.audio.loudness import measure_integrated_lufs
from fsl.mixing.distractors import generate_distractor
from fsl.mixing.noise import GENERATED_NOISE_ID, VARIED_NOISE_ID, generate_brownian_noise, generate_varied_noise
from fsl.mixing.rooms import simulate_impulse_response, trim_response
from fsl.mixing.rows import EventRow, SoundscapeRow, get_impulse_response_id
from fsl.sources.decoded_cache import SourceAudioReader

# Takes a soundscape's layer index (0 is the background) and audio, stores the audio, and returns a new source id.
type LayerWriter = Callable[[int, NDArray[np.float32]], int]
# The part of a user's impulse response that is searched for the direct sound and its decay.
IMPULSE_RESPONSE_READ_SECONDS = 10


class LayerReader:
    """Reads or generates layers at `sources.rate` Hz. `seed` is `mix.seed`."""

    def __init__(self, sources: SourceAudioReader, seed: int) -> None:
        self.rate, self._sources, self._seed = sources.rate, sources, seed
        self._read_response_cached = lru_cache(maxsize=256)(self._read_response)

    def read_background(self, soundscape: SoundscapeRow) -> NDArray[np.float32]:
        """Return the background at an arbitrary level, shape (samples,). A short recording is repeated."""
        length = round(soundscape.seconds * self.rate)
        if soundscape.background_id == VARIED_NOISE_ID:
            return generate_varied_noise(self._seed, soundscape.soundscape_id, length, self.rate)
        if soundscape.background_id == GENERATED_NOISE_ID:
            start = round(soundscape.background_time * self.rate)
            return np.resize(generate_brownian_noise(self._seed, self.rate)[start : start + length], length)
        excerpt = self._sources.read_excerpt(soundscape.background_id, soundscape.background_time, soundscape.seconds)
        return np.resize(excerpt, length)

    def read_event(self, event: EventRow) -> tuple[NDArray[np.float32], int]:
        """Return the event's excerpt with any reverberation, shape (samples,), and its length without the decay."""
        if event.source_id < 0:
            audio = generate_distractor(event.source_id, round(event.source_seconds * self.rate), self.rate)
        else:
            audio = self._sources.read_excerpt(event.source_id, event.source_time, event.source_seconds)
        if not (response_id := get_impulse_response_id(event)):
            return audio, len(audio)
        if response_id < 0:
            response = simulate_impulse_response(self._seed, -1 - response_id, event.distance_meters, self.rate)
        else:
            response = self._read_response_cached(response_id)
        length = len(audio) + len(response) - 1
        fft_length = scipy.fft.next_fast_len(length, real=True)
        spectrum = scipy.fft.rfft(audio, fft_length) * scipy.fft.rfft(response, fft_length)
        return scipy.fft.irfft(spectrum, fft_length)[:length], len(audio)

    def write_derived_layers(
        self, soundscape: SoundscapeRow, events: Sequence[EventRow], write_layer: LayerWriter
    ) -> tuple[SoundscapeRow, list[EventRow]]:
        """Store each layer that Scaper cannot derive from a source file, and return rows that refer to the copies."""
        if soundscape.background_id == VARIED_NOISE_ID:
            background_id = write_layer(0, _normalize_peak(self.read_background(soundscape)))
            soundscape = soundscape._replace(background_id=background_id, background_time=0.0)
        return soundscape, [
            self._write_event(event, soundscape.seconds, index, write_layer)
            if event.source_id < 0 or get_impulse_response_id(event)
            else event
            for index, event in enumerate(events, 1)
        ]

    def _write_event(
        self, event: EventRow, soundscape_seconds: float, index: int, write_layer: LayerWriter
    ) -> EventRow:
        audio, direct_length = self.read_event(event)
        # Scaper would move an event whose decay ends after the soundscape.
        audio = audio[: max(direct_length, int((soundscape_seconds - event.onset) / event.stretch * self.rate))]
        audio = _normalize_peak(audio)
        # Scaper measures loudness over the entire file, but the planned SNR excludes the decay.
        offset_db = measure_integrated_lufs(audio, self.rate) - measure_integrated_lufs(
            audio[:direct_length], self.rate
        )
        return event._replace(
            source_id=write_layer(index, audio),
            source_time=0.0,
            source_seconds=len(audio) / self.rate,
            snr=event.snr + offset_db,
        )

    def _read_response(self, source_id: int) -> NDArray[np.float32]:
        return trim_response(self._sources.read_excerpt(source_id, 0, IMPULSE_RESPONSE_READ_SECONDS), self.rate)


def _normalize_peak(audio: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(audio * (0.5 / np.abs(audio).max()), np.float32)
