"""The feature space and the negatives that all classes of one feature spec share."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fsl.tagging.projection import Projection, fit_projection
from fsl.tagging.ridge import Rows, SharedNegatives

PROJECTION_ROWS = 2_500
NOISE_LANDMARKS, TRANSITION_LANDMARKS, SOUND_LANDMARKS, BACKGROUND_LANDMARKS = 32, 200, 128, 640
NOISE_PENALTY, SOUND_PENALTY = 0.1, 1.5


class SyntheticEmbeddings(NamedTuple):
    """Each has shape (rows, views, dimensions). They are projected anew for each background."""

    noise: Tensor
    transitions: Tensor
    sounds: Tensor


@dataclass(frozen=True)
class ReferenceFeatures:
    """Rows are in random order, and in half precision."""

    synthetic: SyntheticEmbeddings
    projection: Projection
    # Points of the user's recordings, shape (rows, components).
    background: Tensor
    # The number of frames that `background` was sampled from.
    frame_count: int

    @classmethod
    def from_embeddings(
        cls, synthetic: SyntheticEmbeddings, background: Tensor | None = None, frame_count: int = 0
    ) -> Self:
        """Fit the projection to `synthetic` and to `background`, of shape (rows, views, dimensions)."""
        background = synthetic.noise[:0] if background is None else background
        projection = fit_projection(torch.cat([*synthetic, background[:PROJECTION_ROWS]]))
        points = [projection.project_rows(rows).half() for rows in background.split(1_024)]
        return cls(synthetic, projection, torch.cat(points), frame_count)

    @cached_property
    def shared_negatives(self) -> SharedNegatives:
        noise, transitions, sounds = map(self.projection.project_rows, self.synthetic)
        background = self.background.float()
        landmarks = [
            noise[:NOISE_LANDMARKS],
            transitions[:TRANSITION_LANDMARKS],
            sounds[:SOUND_LANDMARKS],
            background[:BACKGROUND_LANDMARKS],
        ]
        synthetic = Rows.from_parts(
            Rows.from_points(noise, NOISE_PENALTY),
            Rows.from_points(transitions, NOISE_PENALTY),
            Rows.from_points(sounds, SOUND_PENALTY, is_uncertain=True),
        )
        return SharedNegatives(torch.cat(landmarks), synthetic, background, self.frame_count)
