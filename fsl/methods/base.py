"""The tensor protocol, which the episode runner calls.

A module that implements it defines `create_learner`, and also `fit_method` if it uses the validation classes.
With `fit_defaults`, a run that has no validation classes calls that instead of tuning on pseudo-novel classes.
It can batch episodes, use a GPU and change the base scores. `array_protocol` is the simpler alternative.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsl.methods.context import ClipIds, Queries
from fsl.nn.onednn_linear import apply_linear
from fsl.training.model import CosineClassifier

# Maps queries to logits of shape (detectors, queries). A logit above 0 is a detection.
type Detectors = Callable[[Queries], Tensor]
type State = dict[str, Tensor]


@runtime_checkable
class SupportsBaseScoring(Protocol):
    def build_base_detectors(self) -> Detectors:
        """Return a detector for each base class, shared by all episodes."""
        ...


@runtime_checkable
class SupportsNovelLearning(Protocol):
    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        """Return a detector for each episode and class, from `support_ids` of shape (episodes, classes, size).

        A learner without `build_base_detectors` also returns the base classes' detectors, first in each episode.
        """
        ...


type Learner = SupportsBaseScoring | SupportsNovelLearning


@dataclass(frozen=True)
class FitResult:
    """The `state` to pass to `create_learner`, and the rows of the `curves` and `tuning` tables."""

    state: State
    curve: pd.DataFrame = field(default_factory=pd.DataFrame)
    tuning: pd.DataFrame = field(default_factory=pd.DataFrame)


def build_cosine_detectors(classifier: CosineClassifier, weights: Tensor | None = None) -> Detectors:
    """Return detectors with `classifier`'s scale and bias.

    Args:
        classifier: The source of the scale, the bias and the default weights.
        weights: Class weights of shape (..., features), flattened to one detector per row.
    """
    directions = normalize(classifier.weight if weights is None else weights.flatten(0, -2), dim=1)

    def compute_logits(queries: Queries) -> Tensor:
        cosines = apply_linear(directions, queries.features).div_(queries.feature_norms)
        return cosines.add_(classifier.bias).mul_(classifier.scale)

    return compute_logits


def compute_class_margins(logits: Tensor) -> Tensor:
    """Subtract from each of `logits` (..., classes, queries) the maximum over the other classes.

    Only the highest-scoring class has a positive margin.
    """
    largest, second_largest = logits.topk(2, dim=-2).values.split(1, dim=-2)
    return logits - torch.where(logits == largest, second_largest, largest)
