"""A HEAR module with OpenL3's embedding size (512) and negligible cost: `logmel` for each half of a clip."""

import torch
from torch import Tensor

from fsl.encoders.logmel import LogMelStatistics


class HalfClipLogMel(LogMelStatistics):
    sample_rate = LogMelStatistics.rate


def load_model() -> HalfClipLogMel:
    return HalfClipLogMel()


def get_scene_embeddings(audio: Tensor, model: HalfClipLogMel) -> Tensor:
    """Map `audio` of shape (clips, samples) to embeddings of shape (clips, 512)."""
    return torch.cat([model(half) for half in model.prepare(audio).chunk(2, dim=2)], dim=1)
