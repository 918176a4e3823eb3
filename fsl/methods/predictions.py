"""`predictions:FILE`: a learner whose logits an external method has computed."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.methods.base import Detectors, Learner, State, build_cosine_detectors
from fsl.methods.context import ClipIds, MethodContext, Queries
from fsl.methods.parameters import MethodParameters
from fsl.methods.predictions_file import CellLogits, PredictionsFile
from fsl.mixing.clipset import ClipSet


@dataclass(frozen=True)
class PredictionsLearner:
    """Looks up `logits`, whose columns are `clips`. They have base rows for every episode."""

    context: MethodContext
    parameters: MethodParameters
    clips: ClipSet
    logits: CellLogits

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        novel_logits = self.select_novel_logits(support_ids, episodes)
        return self.build_detectors(np.concatenate([self.logits.base[episodes], novel_logits], axis=1))

    def select_novel_logits(self, support_ids: ClipIds, episodes: range) -> NDArray[np.float32]:
        """Return the logits of the classes of `support_ids`, of shape (episodes, classes, clips)."""
        return self.logits.novel[np.ix_(episodes, self.parameters.find_class_indices(support_ids, episodes))]

    def build_detectors(self, logits: NDArray[np.float32]) -> Detectors:
        """Return detectors that select their queries' columns of `logits` (episodes, classes, clips)."""

        def select_columns(queries: Queries) -> Tensor:
            return torch.from_numpy(logits.take(self.clips.find_rows(queries.clips.ids), axis=2)).flatten(0, 1)

        return select_columns


class SharedBasePredictionsLearner(PredictionsLearner):
    """For a file whose base rows apply to all episodes. Without any, the base model scores the base classes."""

    def build_base_detectors(self) -> Detectors:
        if len(self.logits.base):
            return self.build_detectors(self.logits.base)
        return build_cosine_detectors(self.context.model.classifier)

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        return self.build_detectors(self.select_novel_logits(support_ids, episodes))


def create_predictions_learner(
    file: PredictionsFile, context: MethodContext, parameters: MethodParameters, state: State
) -> Learner:
    """Read the scores of the cell `parameters` from `file`."""
    episodes, clips = parameters.require_episodes(), context.get_queries("test").clips
    cell, base_classes = (episodes.protocol, parameters.condition, parameters.size), context.classes["base"]
    logits = file.read_logits(cell, len(episodes), (*base_classes, *episodes.classes), len(base_classes), clips.ids)
    learner_class = PredictionsLearner if len(logits.base) > 1 else SharedBasePredictionsLearner
    return learner_class(context, parameters, clips, logits)
