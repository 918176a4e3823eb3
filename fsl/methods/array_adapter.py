"""Running an array-protocol method in the episode runner, and tuning its hyperparameters."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from fsl.core.progress import report_progress
from fsl.core.seeding import compute_stable_id, create_generator
from fsl.evaluation.support import Episodes
from fsl.methods.array_protocol import THRESHOLD, ArrayMethod, BaseData, Candidates, Hyperparameters, make_read_only
from fsl.methods.base import Detectors, FitResult, State, build_cosine_detectors
from fsl.methods.context import ClipIds, MethodContext, Queries
from fsl.methods.episode_runner import compute_novel_f_measures
from fsl.methods.parameters import MethodParameters
from fsl.methods.probabilities import convert_to_logits

# Bounds the memory of `BaseData`: 250 MB at 3,072 dimensions.
MAX_BASE_CLIPS = 20_000


class ArrayInputs:
    """One cell's private, read-only copies of the base data and the queries. They refer to no labels of queries."""

    def __init__(self, context: MethodContext, input_kind: str, seed: int) -> None:
        self.context, self.seed = context, seed
        self._uses_features = input_kind == "features"
        self._shuffled_queries: dict[Queries, tuple[NDArray[np.float32], NDArray[np.int64]]] = {}

    def read_vectors(self, clip_ids: ClipIds) -> NDArray[np.float32]:
        """Return embeddings or features, of shape (*clip_ids.shape, dimensions)."""
        read = self.context.compute_features if self._uses_features else self.context.read_embeddings
        return read(clip_ids).cpu().numpy()

    @cached_property
    def base(self) -> BaseData:
        clips = self.context.training
        rows = create_generator(self.seed, "base sample").permutation(len(clips))[:MAX_BASE_CLIPS]
        if self._uses_features:
            vectors = self.context.get_training_features(rows).cpu().numpy()
        else:
            vectors = self.read_vectors(clips.ids[rows])
        return BaseData(make_read_only(vectors), make_read_only(clips.targets[rows].toarray()))

    def shuffle_queries(self, queries: Queries) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return the queries' vectors in random order, and the original row of each.

        In the original order, a row's index would reveal whether its classes are base or novel.
        """
        if queries not in self._shuffled_queries:
            rows = create_generator(self.seed, "query order").permutation(len(queries.clips))
            if self._uses_features:
                vectors = queries.features.cpu().numpy()[rows]
            else:
                vectors = self.read_vectors(queries.clips.ids[rows])
            self._shuffled_queries[queries] = make_read_only(vectors), rows
        return self._shuffled_queries[queries]


@dataclass(frozen=True)
class ArrayLearner:
    """Adapts an `ArrayMethod` with fixed hyperparameters to the tensor protocol. Base scores are unchanged."""

    method: ArrayMethod
    inputs: ArrayInputs
    hyperparameters: Hyperparameters
    threshold_logit: float = 0.0

    def build_base_detectors(self) -> Detectors:
        return build_cosine_detectors(self.inputs.context.model.classifier)

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        return partial(self._compute_logits, support_ids, episodes)

    @cached_property
    def _fitted_base(self) -> object:
        return self.method.fit_base(self.inputs.base, self.hyperparameters, compute_stable_id(self.inputs.seed, "base"))

    def _compute_logits(self, support_ids: ClipIds, episodes: range, queries: Queries) -> Tensor:
        query_vectors, query_rows = self.inputs.shuffle_queries(queries)
        logits = np.empty((*support_ids.shape[:2], len(query_rows)), np.float32)
        with self.method.verify_unmodified(self.inputs.base, query_vectors):
            for episode, clip_ids, episode_logits in zip(episodes, support_ids, logits, strict=True):
                support = self.inputs.read_vectors(clip_ids)
                seed = compute_stable_id(self.inputs.seed, "episode", episode)
                scores = self.method.score_queries(
                    self._fitted_base, support, query_vectors, self.hyperparameters, seed
                )
                episode_logits[:, query_rows] = convert_to_logits(scores).T
        return torch.from_numpy(logits).flatten(0, 1).sub_(self.threshold_logit)


def create_array_learner(
    method: ArrayMethod, context: MethodContext, parameters: MethodParameters, state: State
) -> ArrayLearner:
    """Return the learner for the candidates whose indices `tune_array_method` stored in `state`."""
    candidates = method.resolve_candidates(dict(parameters.options))
    hyperparameters = {name: values[int(state.get(name, 0))] for name, values in candidates.items()}
    inputs = ArrayInputs(context, method.input_kind, parameters.seed)
    return ArrayLearner(method, inputs, hyperparameters, _convert_to_logit(hyperparameters[THRESHOLD]))


def tune_array_method(
    method: ArrayMethod, context: MethodContext, parameters: MethodParameters, validation: Episodes
) -> FitResult:
    """Search the grid of candidates for the highest novel-class F-measure on the `validation` episodes.

    The result's state has the index of each hyperparameter's best candidate. Ties go to the earlier candidate.
    """
    candidates = method.resolve_candidates(dict(parameters.options))
    if all(len(values) == 1 for values in candidates.values()):
        return FitResult({})
    # The threshold is the grid's last axis: all its values share one scoring pass.
    thresholds = candidates.pop(THRESHOLD)
    threshold_logits = [_convert_to_logit(threshold) for threshold in thresholds]
    inputs = ArrayInputs(context, method.input_kind, parameters.seed)
    combinations, scores = list(itertools.product(*candidates.values())), []
    for number, values in enumerate(combinations, start=1):
        report_progress(f"hyperparameter combination {number} of {len(combinations)}")
        learner = ArrayLearner(method, inputs, dict(zip(candidates, values, strict=True)))
        scores.append(compute_novel_f_measures(learner, context.get_queries("val"), validation, threshold_logits))
    candidates[THRESHOLD] = thresholds
    grid = np.reshape(scores, [len(values) for values in candidates.values()])
    best_indices = dict(zip(candidates, map(int, np.unravel_index(grid.argmax(), grid.shape)), strict=True))
    rows = _list_tuning_rows(candidates, grid, best_indices)
    tuning = pd.DataFrame(rows, columns=["setting", "value", "f_measure", "chosen"])
    return FitResult({name: torch.tensor(index) for name, index in best_indices.items()}, tuning=tuning)


def _convert_to_logit(threshold: object) -> float:
    return float(special.logit(float(cast(float, threshold))))


def _list_tuning_rows(
    candidates: Candidates, grid: NDArray[np.float64], best_indices: dict[str, int]
) -> Iterator[tuple[str, float, float, bool]]:
    """Yield a row for each tuned value, with the highest F-measure in `grid` among the combinations that have it."""
    for axis, (name, values) in enumerate(candidates.items()):
        if len(values) == 1:
            continue
        for index, value in enumerate(values):
            # The `value` column is numeric, so any other value is written in `setting`.
            setting, number = (name, float(value)) if isinstance(value, Real) else (f"{name}={value}", np.nan)
            yield setting, number, float(grid.take(index, axis).max()), index == best_indices[name]
