"""The real Scaper (Salamon et al., 2017), driven from the plan.

It reads a source's original file where that holds the same audio as we decoded, and a decoded excerpt otherwise.
"""

import io
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import scaper
import soundfile
from numpy.typing import NDArray

from fsl.mixing.jams import serialize_jams
from fsl.mixing.layers import LayerReader
from fsl.mixing.noise import GENERATED_NOISE_ID, write_noise
from fsl.mixing.rows import EventRow, SoundscapeRow
from fsl.sources.decoded_cache import SourceAudioReader


class ScaperRenderer:
    """Renders at `sources.rate` Hz. `noise_seed` seeds the generated background noise."""

    def __init__(self, sources: SourceAudioReader, noise_seed: int) -> None:
        self.rate, self._sources = sources.rate, sources
        self._layers = LayerReader(sources, noise_seed)
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="shotcaller-noise-")
        self._noise_path = Path(self._temporary_directory.name) / "noise.wav"
        write_noise(self._noise_path, noise_seed, self.rate)

    def render_soundscape(self, soundscape: SoundscapeRow, events: Sequence[EventRow]) -> NDArray[np.float32]:
        """Return the mixture, shape (samples,), within [-1, 1]."""
        return self.render_layers(soundscape, events)[0]

    def render_layers(
        self, soundscape: SoundscapeRow, events: Sequence[EventRow]
    ) -> tuple[NDArray[np.float32], list[NDArray[np.float64]]]:
        """Return the mixture, and its layers at its length: the background, then the events in order of onset."""
        with ExitStack() as stack:
            paths: list[str] = []
            derived_paths: dict[int, Path] = {}

            def write_layer(index: int, audio: NDArray[np.float32]) -> int:
                derived_paths[-1 - index] = self._noise_path.with_name(f"layer{index}.wav")
                soundfile.write(derived_paths[-1 - index], audio, self.rate, "FLOAT")
                return -1 - index

            def prepare_source(source_id: int, start: float, seconds: float) -> tuple[int, float]:
                """Return the index in `paths` of a file with the excerpt, and the excerpt's start in that file."""
                if source_id == GENERATED_NOISE_ID:
                    path = self._noise_path
                elif source_id in derived_paths:
                    path = derived_paths[source_id]
                elif self._sources.is_original_equivalent(source_id):
                    path = stack.enter_context(self._sources.verify_original(source_id))
                else:
                    path = self._noise_path.with_name(f"excerpt{len(paths)}.wav")
                    self._sources.write_excerpt(source_id, path, start, seconds)
                    start = 0.0
                paths.append(str(path))
                return len(paths) - 1, start

            soundscape, events = self._layers.write_derived_layers(soundscape, events, write_layer)
            index, start = prepare_source(soundscape.background_id, soundscape.background_time, soundscape.seconds)
            soundscape = soundscape._replace(background_id=index, background_time=start)
            prepared_events = []
            for event in events:
                index, start = prepare_source(event.source_id, event.source_time, event.source_seconds)
                prepared_events.append(event._replace(source_id=index, source_time=start))
            directories = (self._temporary_directory.name, self._temporary_directory.name)
            jams = serialize_jams(
                soundscape, prepared_events, rate=self.rate, get_source_path=paths.__getitem__, directories=directories
            )
            # `generate` fails on numpy 2. Replaying a JAMS works, and uses no randomness of Scaper's own.
            with warnings.catch_warnings(action="ignore"):
                mixture, _, _, layers = scaper.generate_from_jams(io.StringIO(jams))
        return mixture[:, 0].astype(np.float32), [layer[:, 0] for layer in layers]
