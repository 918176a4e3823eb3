"""Fitting clips of any duration to a network's input length."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad


def split_windows(audio: Tensor, *, min_length: int, max_length: int) -> Tensor:
    """Map `audio` (clips, samples) to (clips, windows, samples), with `min_length` to `max_length` samples.

    A short clip is centered in zeros. A long one is covered by the fewest evenly spaced windows.
    """
    padding = max(0, min_length - audio.shape[1])
    audio = pad(audio, (padding // 2, padding - padding // 2))
    window_count = math.ceil(audio.shape[1] / max_length)
    starts = (index * (audio.shape[1] - max_length) // max(1, window_count - 1) for index in range(window_count))
    return torch.stack([audio[:, start : start + max_length] for start in starts], dim=1)
