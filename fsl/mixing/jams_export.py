"""Writing a soundscape's JAMS file, with the audio files of the layers that Scaper cannot derive from a source."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from fsl.mixing.jams import BACKGROUND_LABEL, serialize_jams
from fsl.mixing.layers import LayerReader
from fsl.mixing.rows import EventRow, SoundscapeRow

DERIVED_DIRECTORY = "derived"


def export_jams(
    soundscape: SoundscapeRow,
    events: Sequence[EventRow],
    layers: LayerReader,
    *,
    source_paths: Mapping[int, str],
    directories: tuple[str, str],
    output_directory: Path,
) -> str:
    """Return the JAMS text of `soundscape`, after writing its derived layers below `output_directory`.

    `source_paths`, by source id, and `directories`, the foreground's and the background's, are relative to it.
    """
    derived_paths: dict[int, str] = {}

    def write_layer(index: int, audio: NDArray[np.float32]) -> int:
        parent = f"{directories[0]}/{DERIVED_DIRECTORY}" if index else f"{directories[1]}/{BACKGROUND_LABEL}"
        derived_paths[-1 - index] = f"{parent}/soundscape_{soundscape.soundscape_id}_{index}.wav"
        (output_directory / parent).mkdir(parents=True, exist_ok=True)
        soundfile.write(output_directory / derived_paths[-1 - index], audio, layers.rate, "FLOAT")
        return -1 - index

    return serialize_jams(
        *layers.write_derived_layers(soundscape, events, write_layer),
        rate=layers.rate,
        get_source_path=lambda source_id: derived_paths.get(source_id) or source_paths[source_id],
        directories=directories,
    )
