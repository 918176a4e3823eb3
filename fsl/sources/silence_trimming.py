"""Trimming the silence at a clip's edges with pysox, as the paper does."""

import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fsl.audio.decoder import BadAudioError
from fsl.audio.reader import AudioReader
from fsl.errors import ShotcallerError

THRESHOLD_PERCENT = 0.1
MIN_SOUND_SECONDS = 0.01
# Scaper fails on an event that is shorter than its fades.
MIN_EVENT_SECONDS = 0.02


def require_sox() -> None:
    """Raise if the SoX executable is not on PATH."""
    if not shutil.which("sox"):
        raise ShotcallerError("Trimming FSD50K needs the program SoX: apt-get install sox, or brew install sox.")


def find_nonsilent_interval(path: Path, channel: int | None = None) -> tuple[float, float]:
    """Return the start and end, in seconds, of the file `path` after SoX's `silence` effect. The file is unchanged.

    `channel` is as in `AudioReader`.
    """
    import sox

    reader = AudioReader(path, channel)
    rate, audio = reader.sample_rate, np.concatenate(list(reader.read_blocks()))

    def count_retained_samples(samples: NDArray[np.float32], edge: int) -> int:
        effect = sox.Transformer().silence(edge, THRESHOLD_PERCENT, MIN_SOUND_SECONDS)
        return len(effect.build_array(input_array=samples.clip(-1, 1), sample_rate_in=rate)) if len(samples) else 0

    start = len(audio) - count_retained_samples(audio, 1)
    sample_count = count_retained_samples(audio[start:], -1)
    if sample_count < MIN_EVENT_SECONDS * rate:
        raise BadAudioError("under 20 ms once its silence is trimmed")
    return start / rate, (start + sample_count) / rate
