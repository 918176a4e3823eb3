"""A check, on synthetic embeddings, that a module satisfies the array protocol."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from fsl.config.method_registry import CUSTOM_METHOD_PREFIX
from fsl.errors import ShotcallerError
from fsl.methods.array_protocol import THRESHOLD, ArrayMethod, BaseData, Hyperparameters, make_read_only
from fsl.methods.user_source import UserSource

BASE_CLASS_COUNT = 10
BASE_CLIP_COUNT = 1_000
QUERIES_PER_CLASS = 20
# Chance is 0.5, and a nearest-mean classifier reaches 1 on these classes.
MIN_AREA_UNDER_ROC = 0.75
REPEATABILITY_TOLERANCE = 1e-4


@dataclass(frozen=True)
class _SyntheticEpisode:
    base: BaseData
    # Shape (classes, size, dimensions).
    support: NDArray[np.float32]
    queries: NDArray[np.float32]
    # Shape (queries, classes).
    query_labels: NDArray[np.bool_]


def check_method(
    module: str | ModuleType, *, class_count: int = 3, support_size: int = 5, dimension_count: int = 256
) -> None:
    """Run a custom method on one synthetic episode, and raise `ShotcallerError` at its first contract violation.

    With each declared hyperparameter value, the method must return repeatable probabilities of the expected shape,
    and leave its inputs unmodified. With at least one, it must rank well-separated classes above chance.

    Args:
        module: An imported module, or a name such as `py:my_method` or `my_method`. Its code is executed.
        class_count: The number of novel classes.
        support_size: The number of support clips per class.
        dimension_count: The length of an embedding.
    """
    if isinstance(module, str):
        source = UserSource.from_module_name(module.removeprefix(CUSTOM_METHOD_PREFIX))
        method = ArrayMethod.from_module(
            CUSTOM_METHOD_PREFIX + source.module.name, source.import_module(), source.module
        )
    else:
        method = ArrayMethod.from_module(CUSTOM_METHOD_PREFIX + module.__name__, module)
    episode = _generate_episode(class_count, support_size, dimension_count)
    best_area = max(_check_episode(method, episode, values) for values in _vary_hyperparameters(method))
    if best_area < MIN_AREA_UNDER_ROC:
        raise ShotcallerError(
            f"{method.name} has an area under the ROC curve of {best_area:.2f} on well-separated classes. "
            f"Expected at least {MIN_AREA_UNDER_ROC}: scores[i, k] must be high if queries[i] has class k."
        )


def _generate_episode(class_count: int, support_size: int, dimension_count: int) -> _SyntheticEpisode:
    rng = np.random.default_rng(0)
    # Novel classes come first.
    means = rng.standard_normal((class_count + BASE_CLASS_COUNT, dimension_count))

    def draw_embeddings(classes: NDArray[np.int64]) -> NDArray[np.float32]:
        noise = 0.5 * rng.standard_normal((*classes.shape, dimension_count))
        return make_read_only(np.maximum(means[classes] + noise, 0).astype(np.float32))

    base_classes = rng.integers(BASE_CLASS_COUNT, size=BASE_CLIP_COUNT)
    base_labels = make_read_only(base_classes[:, None] == np.arange(BASE_CLASS_COUNT))
    query_classes = rng.permutation(np.repeat(np.arange(len(means)), QUERIES_PER_CLASS))
    return _SyntheticEpisode(
        BaseData(draw_embeddings(class_count + base_classes), base_labels),
        draw_embeddings(np.repeat(np.arange(class_count)[:, None], support_size, axis=1)),
        draw_embeddings(query_classes),
        query_classes[:, None] == np.arange(class_count),
    )


def _vary_hyperparameters(method: ArrayMethod) -> Iterator[Hyperparameters]:
    """Yield the first candidates, then each other candidate in turn with the remaining ones at their first."""
    first_values = {name: values[0] for name, values in method.candidates.items() if name != THRESHOLD}
    yield first_values
    for name in first_values:
        for value in method.candidates[name][1:]:
            yield first_values | {name: value}


def _check_episode(method: ArrayMethod, episode: _SyntheticEpisode, hyperparameters: Hyperparameters) -> float:
    """Return the mean area under the ROC curve, after checking that a second call gives the same scores."""
    with method.verify_unmodified(episode.base, episode.queries):
        fitted_base = method.fit_base(episode.base, hyperparameters, seed=0)
        scores, repeated_scores = (
            method.score_queries(fitted_base, episode.support, episode.queries, hyperparameters, seed=0)
            for _ in range(2)
        )
    difference = np.abs(scores - repeated_scores).max()
    if difference > REPEATABILITY_TOLERANCE:
        raise ShotcallerError(
            f"{method.name} is not repeatable: two calls with the same inputs differ by up to {difference:.3g}. "
            "Seed each random number generator that it creates, and keep no state between calls."
        )
    return float(roc_auc_score(episode.query_labels, scores))
