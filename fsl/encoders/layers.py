"""Selecting the layers of a pretrained network that an embedding concatenates."""

from collections.abc import Sequence

from fsl.encoders.spec import EncoderSpec
from fsl.errors import ShotcallerError

MAX_DEFAULT_LAYERS = 6


def select_layer_indices(spec: EncoderSpec, layer_count: int, default_layers: Sequence[int] = ()) -> list[int]:
    """Return the ascending indices, from 0, of the layers that `spec` selects in a network of `layer_count` layers.

    If it selects none, they are those of `default_layers`, which count from 1, or else evenly spaced ones that end
    with the last. A speech model's last layer alone retains little non-speech detail.
    """
    spaced_count = min(layer_count, MAX_DEFAULT_LAYERS)
    spaced_layers = [(index + 1) * layer_count // spaced_count for index in range(spaced_count)]
    layers = spec.info.layers or default_layers or spaced_layers
    if layers[-1] > layer_count:
        raise ShotcallerError(f"{spec.name} selects layer {layers[-1]}, but the model has layers 1 to {layer_count}.")
    return [layer - 1 for layer in layers]
