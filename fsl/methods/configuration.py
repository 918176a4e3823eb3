"""Applying the settings that the built-in methods share, `input` and `threshold`, around a method's own code."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
import torch

from fsl.config.method_registry import MethodInfo
from fsl.config.methods import MethodConfig
from fsl.evaluation.support import Episodes
from fsl.methods.base import (
    Detectors,
    FitResult,
    Learner,
    State,
    SupportsBaseScoring,
    SupportsNovelLearning,
    build_cosine_detectors,
)
from fsl.methods.context import ClipIds, MethodContext, Queries, memoize_weakly
from fsl.methods.embedding_input import get_embedding_context
from fsl.methods.method import Method
from fsl.methods.parameters import MethodParameters
from fsl.methods.tuning import tune_threshold

INPUTS = ("features", "embeddings")
# Keys of the fitted state: an index into `INPUTS`, and the logit that is subtracted from the novel classes' logits.
INPUT_KEY, THRESHOLD_KEY = "input", "threshold"

type Parameters = MethodParameters[MethodConfig]


@memoize_weakly
def _move_queries(queries: Queries, context: MethodContext) -> Queries:
    return Queries(context, queries.clips)


@dataclass(frozen=True)
class _NovelLearner:
    """Runs `learner` on the features of `context`, and subtracts `threshold` from its novel logits."""

    learner: SupportsNovelLearning
    context: MethodContext
    threshold: float

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        detectors = self.use_context(self.learner.learn_detectors(support_ids, episodes))

        def compute_logits(queries: Queries) -> torch.Tensor:
            logits = detectors(queries).reshape(len(support_ids), -1, len(queries.clips))
            if self.threshold:
                logits[:, -support_ids.shape[1] :] -= self.threshold
            return logits.flatten(0, 1)

        return compute_logits

    def use_context(self, detectors: Detectors) -> Detectors:
        """Return `detectors` applied to the features that `context` computes."""
        return lambda queries: detectors(
            queries if queries.context is self.context else _move_queries(queries, self.context)
        )


@dataclass(frozen=True)
class _JointLearner(_NovelLearner):
    # The context whose model scores the base classes, or None if `learner` does.
    base_context: MethodContext | None

    def build_base_detectors(self) -> Detectors:
        if self.base_context:
            return build_cosine_detectors(self.base_context.model.classifier)
        return self.use_context(cast(SupportsBaseScoring, self.learner).build_base_detectors())


@dataclass(frozen=True)
class ConfigurableMethod:
    """Adds the choice of input and threshold to `method`, whose options are a `MethodConfig`."""

    method: Method[MethodConfig]
    info: MethodInfo

    def fit(self, context: MethodContext, parameters: Parameters, validation: Episodes) -> FitResult:
        """Fit on each candidate input, and keep the one with the best novel F-measure on `validation`."""
        options, parameters = parameters.options, replace(parameters, episodes=validation)
        input_names = INPUTS if options.input == "tuned" else (options.input,)
        results, scores = zip(
            *(self._fit_input(context, parameters, validation, name) for name in input_names), strict=True
        )
        if len(results) == 1:
            return cast(FitResult, results[0])
        index = int(np.argmax(scores))
        # The `value` column is numeric, so the input's name is written in `setting`.
        rows = {"setting": [f"input={name}" for name in INPUTS], "value": np.nan, "f_measure": scores}
        tuning = pd.concat([results[index].tuning, pd.DataFrame(rows).assign(chosen=np.arange(len(INPUTS)) == index)])
        return FitResult(results[index].state | {INPUT_KEY: torch.tensor(index)}, results[index].curve, tuning)

    def fit_without_validation(self, context: MethodContext, parameters: Parameters, episode_count: int) -> FitResult:
        """Use the method's defaults if it has any and nothing else is tuned. Otherwise tune on pseudo-novel classes."""
        options, fit_defaults = parameters.options, self.method.fit_defaults
        # An episodic method's state has a row for each base class, so it can't be fitted on a subset of them.
        uses_defaults = self.info.episodic or not options.needs_tuning
        # The head was trained on the pseudo-novel classes, so a comparison on them would favour it.
        tuned_input = "features" if uses_defaults else "embeddings"
        name = tuned_input if options.input == "tuned" else options.input
        if fit_defaults and uses_defaults:
            result = fit_defaults(*self._select_input(context, parameters, name))
        else:
            method = Method(self.fit, self.create_learner)
            result = method.fit_without_validation(context, _replace_input(parameters, name), episode_count)
        return replace(result, state=result.state | {INPUT_KEY: torch.tensor(INPUTS.index(name))})

    def create_learner(self, context: MethodContext, parameters: Parameters, state: State) -> Learner:
        """Return the learner with the input and threshold in `state`, or else those of `parameters.options`."""
        state = dict(state)
        name = INPUTS[int(state.pop(INPUT_KEY))] if INPUT_KEY in state else parameters.options.input
        threshold = float(state.pop(THRESHOLD_KEY, 0.0))
        input_context, parameters = self._select_input(context, parameters, name)
        learner = cast(SupportsNovelLearning, self.method.create_learner(input_context, parameters, state))
        if isinstance(learner, SupportsBaseScoring):
            return _JointLearner(learner, input_context, threshold, context if self.info.preserves_base else None)
        return _NovelLearner(learner, input_context, threshold)

    def _select_input(
        self, context: MethodContext, parameters: Parameters, name: str
    ) -> tuple[MethodContext, Parameters]:
        if name == "embeddings" and not self.info.selects_input:
            context = get_embedding_context(context, parameters.seed)
        return context, _replace_input(parameters, name)

    def _fit_input(
        self, context: MethodContext, parameters: Parameters, validation: Episodes, name: str
    ) -> tuple[FitResult, float]:
        """Return the fit on the input `name`, and its F-measure, which is NaN if nothing is tuned."""
        input_context, input_parameters = self._select_input(context, parameters, name)
        result = self.method.fit(input_context, input_parameters, validation)
        if not parameters.options.needs_tuning:
            return result, np.nan
        learner = self.method.create_learner(input_context, input_parameters, result.state)
        is_tuned = parameters.options.threshold == "tuned"
        selection = tune_threshold(learner, input_context, validation, None if is_tuned else [0.0])
        if is_tuned:
            tuning = pd.concat([table for table in (result.tuning, selection.tuning) if len(table)])
            result = FitResult(result.state | selection.state, result.curve, tuning)
        return result, float(selection.tuning.f_measure.max())


def _replace_input(parameters: Parameters, name: str) -> Parameters:
    return replace(parameters, options=parameters.options.model_copy(update={"input": name}))
