"""Tuning without validation classes: some base classes are withheld from a method, and act as its novel classes."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import nn

from fsl.core.seeding import create_generator
from fsl.evaluation.support import Episodes
from fsl.methods.context import MethodContext, TrainingScope, memoize_weakly
from fsl.methods.parameters import MethodParameters
from fsl.mixing.clipset import ClipSet

PSEUDO_NOVEL_FRACTION = 0.25


@memoize_weakly
def withhold_base_classes(context: MethodContext, seed: int) -> MethodContext:
    """Return a context whose validation classes are base classes of `context`, drawn with `seed`. It is cached.

    They are absent from its training clips and from its classifier's weights. The head has been trained on them.
    """
    classes = context.classes["base"]
    order = create_generator(seed, "pseudo-novel classes").permutation(len(classes)).tolist()
    withheld_count = max(1, round(PSEUDO_NOVEL_FRACTION * len(classes)))
    withheld = [classes[index] for index in sorted(order[:withheld_count])]
    remaining_indices = sorted(order[withheld_count:])
    model = copy.deepcopy(context.model)
    model.classifier.weight = nn.Parameter(model.classifier.weight[remaining_indices], requires_grad=False)
    roles = {"base": [classes[index] for index in remaining_indices], "novel-val": withheld, "pseudo-novel": withheld}
    return replace(context, model=model, classes={**context.classes, **roles}, scope=TrainingScope())


def draw_pseudo_novel_episodes[Options](
    context: MethodContext, parameters: MethodParameters[Options], episode_count: int
) -> Episodes:
    """Draw support sets for `context`, a result of `withhold_base_classes`, from the base training split.

    The queries are the base validation clips, which share no recording with that split.
    """
    clips = ClipSet.from_plans(
        [context.plans["base-train"]],
        context.classes["pseudo-novel"],
        excluded_classes=context.classes.get("held-out", ()),
    )
    rng, size = create_generator(parameters.seed, "pseudo-novel support"), parameters.size
    pools = clips.get_training_pools(parameters.condition, size)
    rows = np.array([[rng.choice(pool, size, replace=False) for pool in pools] for _ in range(episode_count)])
    # Recordings are counted only for a run's summary, and `fixed` has no halves.
    return Episodes("fixed", clips.classes, clips.ids[rows], np.zeros(rows.shape[:2], np.int64), pd.DataFrame())
