"""The parameters of the grid cell that a method is evaluated on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from fsl.config.section import MethodSection
from fsl.evaluation.support import Episodes

type MethodOptions = MethodSection | Mapping[str, JsonValue]


@dataclass(frozen=True)
class MethodParameters[Options = MethodOptions]:
    # The number of support clips per class.
    size: int
    # The support condition, such as `mono`.
    condition: str
    # `MethodSpec.options`: the method's config section, or its entry in `method_options`.
    options: Options
    seed: int
    # The episodes that the learner will be run on. Only `self-training` and `predictions:FILE` need them.
    episodes: Episodes | None = field(default=None, compare=False)

    def require_episodes(self) -> Episodes:
        """Return `episodes`, or raise `ValueError` if it is None."""
        if self.episodes is None:
            raise ValueError("This method needs MethodParameters.episodes, which is None")
        return self.episodes

    def find_class_indices(self, support_ids: NDArray[np.int64], episode_range: range) -> list[int]:
        """Return the index in `episodes.classes` of each class of `support_ids` (episodes, classes, size).

        In an incremental session, a learner is given an ordered subset of the classes.
        """
        all_ids, indices = self.require_episodes().support[episode_range], [-1]
        for class_ids in support_ids.swapaxes(0, 1):
            matches = np.flatnonzero((all_ids == class_ids[:, None]).all(axis=(0, 2)))
            # Classes that overlap can have the same support set.
            indices.append(int(matches[matches > indices[-1]][0]))
        return indices[1:]
