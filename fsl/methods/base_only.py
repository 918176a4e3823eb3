"""The base classifier without novel classes: the reference for measuring forgetting."""

from dataclasses import dataclass

from fsl.methods.base import Detectors, State, build_cosine_detectors, compute_class_margins
from fsl.methods.context import MethodContext
from fsl.methods.parameters import MethodParameters

REGISTRATION = {
    "base": {"version": 1, "preserves_base": True},
    "base-half": {"version": 1, "variant": "half"},
    "base-softmax": {"version": 1, "variant": "softmax"},
}


@dataclass(frozen=True)
class BaseOnlyLearner:
    context: MethodContext

    def build_base_detectors(self) -> Detectors:
        detectors = build_cosine_detectors(self.context.model.classifier)
        if self.context.single_label:
            return lambda queries: compute_class_margins(detectors(queries))
        return detectors


def create_learner(context: MethodContext, parameters: MethodParameters, state: State) -> BaseOnlyLearner:
    return BaseOnlyLearner(context)
