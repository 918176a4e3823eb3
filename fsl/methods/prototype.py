"""A novel class's weight is the mean of its support features (Wang et al., WASPAA 2021, section 3.2)."""

from dataclasses import dataclass

from torch.nn.functional import normalize

from fsl.methods.base import Detectors, State, build_cosine_detectors
from fsl.methods.context import ClipIds, MethodContext
from fsl.methods.parameters import MethodParameters

REGISTRATION = {
    "prototype": {"version": 1, "section": "prototype", "preserves_base": True},
    "prototype-tuned": {
        "version": 1,
        "section": "prototype",
        "preserves_base": True,
        "overrides": {"input": "tuned", "threshold": "tuned"},
    },
}


@dataclass(frozen=True)
class PrototypeLearner:
    context: MethodContext

    def build_base_detectors(self) -> Detectors:
        return build_cosine_detectors(self.context.model.classifier)

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        prototypes = normalize(self.context.get_support_features(support_ids), dim=-1).mean(dim=2)
        return build_cosine_detectors(self.context.model.classifier, prototypes)


def create_learner(context: MethodContext, parameters: MethodParameters, state: State) -> PrototypeLearner:
    return PrototypeLearner(context)
