"""Limits on sizes that depend on several settings.

They are checked when a run starts, not when a config is parsed, so that a stored run always opens.
"""

import math
from collections import Counter
from collections.abc import Iterable

from fsl.config.schema import Experiment
from fsl.errors import ShotcallerError

MAX_CLASSES = 2_000
MAX_CELLS = 6_250
MAX_DETECTORS = 500_000
MAX_SUPPORT_DRAWS = 18_750_000


def check_limits(experiment: Experiment, roles: Iterable[str]) -> None:
    """Raise `ShotcallerError` if `experiment` exceeds a limit.

    `roles` has `base`, `novel-val` or `novel-test` for each class.
    """
    class_counts, support, evaluation = Counter(roles), experiment.support, experiment.evaluation
    grid = (experiment.encoders, experiment.methods, evaluation.protocols, support.sizes, support.conditions)
    cell_count = math.prod(map(len, grid))
    detector_count = max(
        evaluation.episodes * class_counts["novel-test"], evaluation.validation_episodes * class_counts["novel-val"]
    )
    draw_count = detector_count * max(support.sizes) * len(support.conditions)
    for count, limit, unit, remedy in (
        (class_counts.total(), MAX_CLASSES, "classes", "Select fewer in [classes]"),
        (cell_count, MAX_CELLS, "cells in its grid", "Split its encoders or support.sizes over runs"),
        (detector_count, MAX_DETECTORS, "episodes times novel classes", "Lower evaluation.episodes"),
        (draw_count, MAX_SUPPORT_DRAWS, "support clips to draw", "Lower evaluation.episodes or support.sizes"),
    ):
        if count > limit:
            raise ShotcallerError(f"This experiment has {count:,} {unit}, and the limit is {limit:,}. {remedy}.")
