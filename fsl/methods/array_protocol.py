"""The array protocol: a module whose `score_queries` maps numpy arrays to probabilities.

See docs/custom-methods.md. This module validates such a module's declarations, calls it and validates its output.
"""

import inspect
import random
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from fsl.errors import ShotcallerError, format_suggestion
from fsl.files.user_modules import UserModule, report_user_errors
from fsl.nn.torch_state import seed_global_rng

INPUT_KINDS = ("embeddings", "features")
SCORE_ARGUMENTS = ("base", "support", "support_classes", "queries")
# A hyperparameter of every method. The caller applies it, so tuning it needs no further scoring.
THRESHOLD = "threshold"
DEFAULT_THRESHOLD = 0.5
# Rounding can put a float32 probability slightly outside [0, 1].
RANGE_TOLERANCE = 1e-5

type Hyperparameters = Mapping[str, object]
type Candidates = dict[str, list[object]]


def make_read_only[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return a contiguous view of `array` that can't be made writable again with `setflags`."""
    return np.asarray(np.ascontiguousarray(array).data.toreadonly())


@dataclass(frozen=True)
class BaseData:
    """Base training clips in random order, so that any slice is a random sample. No novel class occurs in them."""

    # Shape (clips, dimensions).
    embeddings: NDArray[np.float32]
    # Shape (clips, base classes): true where the clip has the label.
    labels: NDArray[np.bool_]


@dataclass(frozen=True)
class ArrayMethod:
    """A module whose declarations have been validated against the array protocol."""

    name: str
    user_module: UserModule
    score_function: Callable[..., object]
    fit_base_function: Callable[..., object] | None
    # `embeddings` (the encoder's output) or `features` (the base model head's output).
    input_kind: str
    # The declared values of each hyperparameter, `threshold` included.
    candidates: Candidates

    @classmethod
    def from_module(cls, name: str, module: ModuleType, user_module: UserModule | None = None) -> Self:
        """Read `module`'s declarations, and raise `ShotcallerError` if they violate the protocol.

        Args:
            name: The method's name, for error messages.
            module: The imported module.
            user_module: The code to which errors are attributed. By default, `module`'s own file.
        """
        user_module = user_module or UserModule(module.__name__, Path(module.__file__ or module.__name__))
        subject = f"{name} ({module.__file__ or user_module.location})"
        if not callable(getattr(module, "score_queries", None)):
            raise ShotcallerError(f"{subject} must define the function score_queries({', '.join(SCORE_ARGUMENTS)}).")
        input_kind = getattr(module, "INPUT", INPUT_KINDS[0])
        if input_kind not in INPUT_KINDS:
            raise ShotcallerError(f"{subject} has INPUT={input_kind!r}. Expected 'embeddings' or 'features'.")
        declared = getattr(module, "HYPERPARAMETERS", {})
        if not isinstance(declared, Mapping):
            raise ShotcallerError(
                f"{subject} has HYPERPARAMETERS={declared!r}. Expected a dict, as in {{'k': [1, 10]}}."
            )
        candidates = _parse_candidates({THRESHOLD: DEFAULT_THRESHOLD, **declared}, f"{subject}: HYPERPARAMETERS")
        method = cls(name, user_module, module.score_queries, getattr(module, "fit_base", None), input_kind, candidates)
        method._validate_signatures()
        return method

    def _validate_signatures(self) -> None:
        unused_names = set(self.candidates) - {THRESHOLD}
        for function, arguments in ((self.score_function, SCORE_ARGUMENTS), (self.fit_base_function, ("base",))):
            if function is None:
                continue
            try:
                keywords = _select_keywords(function, self.candidates)
                inspect.signature(function).bind(*arguments, **keywords)
            except TypeError as error:
                raise ShotcallerError(
                    f"{self._describe_function(function)} must take ({', '.join(arguments)}), "
                    f"then only names in HYPERPARAMETERS: {error}."
                ) from None
            unused_names -= keywords.keys()
        if unused_names:
            raise ShotcallerError(
                f"{self._describe_function(self.score_function)} has no parameter {min(map(str, unused_names))!r}, "
                "which HYPERPARAMETERS declares."
            )

    def resolve_candidates(self, options: Hyperparameters) -> Candidates:
        """Return the declared candidates, overridden by `options`, the method's entry in `method_options`."""
        for key in options:
            if key not in self.candidates:
                suggestion = format_suggestion(key, self.candidates)
                raise ShotcallerError(f"method_options.{self.name}.{key} is not in its HYPERPARAMETERS. {suggestion}")
        return self.candidates | _parse_candidates(options, f"method_options.{self.name}")

    def fit_base(self, base: BaseData, hyperparameters: Hyperparameters, seed: int) -> object:
        """Return the first argument for `score_queries`: the result of the module's `fit_base`, or else `base`."""
        if self.fit_base_function is None:
            return base
        return self._call_function(self.fit_base_function, (base,), hyperparameters, seed)

    def score_queries(
        self,
        fitted_base: object,
        support: NDArray[np.float32],
        queries: NDArray[np.float32],
        hyperparameters: Hyperparameters,
        seed: int,
    ) -> NDArray[np.float64]:
        """Score one episode, and return validated probabilities of shape (queries, classes).

        Args:
            fitted_base: The result of `fit_base`.
            support: Shape (classes, size, dimensions). The module receives a flattened copy.
            queries: Shape (queries, dimensions), read-only.
            hyperparameters: One value for each hyperparameter.
            seed: The seed of the global random number generators during the call.
        """
        class_count, support_size, dimension_count = support.shape
        support_classes = np.repeat(np.arange(class_count), support_size)
        # A view, so that assigning its shape or dtype does not affect later episodes.
        arguments = (fitted_base, support.reshape(-1, dimension_count).copy(), support_classes, queries.view())
        result = self._call_function(self.score_function, arguments, hyperparameters, seed)
        return self._validate_scores(result, (len(queries), class_count))

    @contextmanager
    def verify_unmodified(self, base: BaseData, queries: NDArray[np.float32]) -> Iterator[None]:
        """Raise if the block modifies `base` or `queries`. torch and C extensions ignore numpy's read-only flag."""
        arrays = {"base.embeddings": base.embeddings, "base.labels": base.labels, "queries": queries}
        checksums = {name: zlib.crc32(array.data) for name, array in arrays.items()}
        yield
        for name, array in arrays.items():
            if zlib.crc32(array.data) != checksums[name]:
                raise ShotcallerError(
                    f"{self.name} ({self.user_module.location}) modified {name} in place. Modify a copy instead."
                )

    def _call_function(
        self,
        function: Callable[..., object],
        arguments: tuple[object, ...],
        hyperparameters: Hyperparameters,
        seed: int,
    ) -> object:
        keywords = _select_keywords(function, hyperparameters)
        with _seed_global_generators(seed), torch.enable_grad(), report_user_errors(self.name, self.user_module):
            return function(*arguments, **keywords)

    def _validate_scores(self, result: object, expected_shape: tuple[int, int]) -> NDArray[np.float64]:
        subject = self._describe_function(self.score_function)
        try:
            scores = np.asarray(result.detach().cpu().double() if isinstance(result, torch.Tensor) else result)
        except TypeError, ValueError:
            scores = None
        if scores is None or scores.dtype.kind not in "biuf":
            raise ShotcallerError(
                f"{subject} returned {type(result).__name__}. Expected a numeric array of shape {expected_shape}."
            )
        if scores.shape != expected_shape:
            raise ShotcallerError(
                f"{subject} returned shape {scores.shape}. Expected (queries, classes) = {expected_shape}."
            )
        if non_finite_count := np.count_nonzero(~np.isfinite(scores)):
            raise ShotcallerError(f"{subject} returned {non_finite_count:,} non-finite scores (NaN or inf).")
        probabilities = scores.astype(np.float64)
        if probabilities.min() < -RANGE_TOLERANCE or probabilities.max() > 1 + RANGE_TOLERANCE:
            raise ShotcallerError(
                f"{subject} returned scores from {probabilities.min():.4g} to {probabilities.max():.4g}. "
                "Expected probabilities from 0 to 1; scipy.special.expit converts logits."
            )
        return probabilities.clip(0, 1)

    def _describe_function(self, function: Callable[..., object]) -> str:
        function_name = "score_queries" if function is self.score_function else "fit_base"
        code = getattr(inspect.unwrap(function), "__code__", None)
        location = f"{code.co_filename}, line {code.co_firstlineno}" if code else self.user_module.location
        return f"{self.name}: {function_name} ({location})"


def _parse_candidates(values_by_name: Hyperparameters, subject: str) -> Candidates:
    """Treat a sequence as the values to tune over, and anything else as a fixed value."""
    candidates: Candidates = {}
    for name, values in values_by_name.items():
        values = values.tolist() if isinstance(values, np.ndarray) else values
        candidates[name] = list(values) if isinstance(values, list | tuple | range) else [values]
        if not candidates[name]:
            raise ShotcallerError(f"{subject} has an empty list for {name!r}. Expected at least one value.")
    for threshold in candidates.get(THRESHOLD, []):
        if not isinstance(threshold, Real) or not 0 < float(threshold) < 1:
            raise ShotcallerError(f"{subject} has threshold={threshold!r}. Expected a number above 0 and below 1.")
    return candidates


def _select_keywords(function: Callable[..., object], hyperparameters: Hyperparameters) -> dict[str, object]:
    """Return the `hyperparameters`, except `threshold`, that `function` accepts."""
    parameters = inspect.signature(function).parameters
    accepts_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {
        name: value
        for name, value in hyperparameters.items()
        if name != THRESHOLD and (accepts_all or name in parameters)
    }


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed Python's, numpy's and torch's global generators, which estimators use by default, then restore them."""
    python_state, numpy_generator = random.getstate(), np.random.get_bit_generator()
    random.seed(seed)
    np.random.set_bit_generator(np.random.MT19937(seed))
    try:
        with seed_global_rng(seed):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_bit_generator(numpy_generator)
