"""A loaded method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from fsl.evaluation.support import Episodes
from fsl.methods.base import FitResult, Learner, State
from fsl.methods.context import MethodContext
from fsl.methods.parameters import MethodOptions, MethodParameters
from fsl.methods.pseudo_novel import draw_pseudo_novel_episodes, withhold_base_classes


class LoadedMethod(Protocol):
    """What the stages call. `Any` is the type of the method's own options."""

    def fit(self, context: MethodContext, parameters: MethodParameters[Any], validation: Episodes, /) -> FitResult:
        """Fit the method on the base training clips and the `validation` episodes."""
        ...

    def fit_without_validation(
        self, context: MethodContext, parameters: MethodParameters[Any], episode_count: int, /
    ) -> FitResult:
        """Fit the method in a run that has no validation classes, without reading any test class."""
        ...

    def create_learner(self, context: MethodContext, parameters: MethodParameters[Any], state: State, /) -> Learner:
        """Return the learner with the `state` of a fit."""
        ...


@dataclass(frozen=True)
class Method[Options = MethodOptions]:
    """A module's `fit_method`, `create_learner` and optional `fit_defaults`, which needs no validation classes."""

    fit: Callable[[MethodContext, MethodParameters[Options], Episodes], FitResult]
    create_learner: Callable[[MethodContext, MethodParameters[Options], State], Learner]
    fit_defaults: Callable[[MethodContext, MethodParameters[Options]], FitResult] | None = None

    def fit_without_validation(
        self, context: MethodContext, parameters: MethodParameters[Options], episode_count: int
    ) -> FitResult:
        """Fit on `episode_count` episodes of pseudo-novel base classes."""
        pseudo_context = withhold_base_classes(context, parameters.seed)
        episodes = draw_pseudo_novel_episodes(pseudo_context, parameters, episode_count)
        return self.fit(pseudo_context, parameters, episodes)
