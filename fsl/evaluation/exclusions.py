"""The test classes that have too few annotations for a cell, and so are not scored in it."""

import itertools
from collections.abc import Sequence

import pandas as pd

from fsl.config.annotated import FIRST_N
from fsl.config.schema import Experiment

EXCLUSION_COLUMNS = ["support", "n_support", "label", "scored_episodes"]


def find_exclusions(support: pd.DataFrame, classes: Sequence[str], experiment: Experiment) -> pd.DataFrame:
    """Return a row of EXCLUSION_COLUMNS for each cell and each of `classes` that some episode does not score.

    `support` is the run's table. A class whose `scored_episodes` is 0 is excluded from the cell.
    """
    episode_count = 1 if FIRST_N in experiment.evaluation.protocols else experiment.evaluation.episodes
    complete_counts = support.groupby(["support", "rank", "label"]).episode.nunique().to_dict()
    rows = [
        (condition, size, label, complete_counts.get((condition, size - 1, label), 0))
        for condition, size, label in itertools.product(
            experiment.support.conditions, sorted(experiment.support.sizes), classes
        )
    ]
    return pd.DataFrame([row for row in rows if row[-1] < episode_count], columns=EXCLUSION_COLUMNS)


def describe_exclusions(exclusions: pd.DataFrame) -> list[str]:
    """Return a message for each support condition of `find_exclusions` that excludes classes, naming all of them."""
    messages = []
    for condition, rows in exclusions[exclusions.scored_episodes == 0].groupby("support", sort=False):
        smallest_sizes = rows.groupby("label").n_support.min()
        parts = [
            f"from n = {size}: {', '.join(labels)}"
            for size, labels in smallest_sizes.groupby(smallest_sizes).groups.items()
        ]
        messages.append(f"Excluded for too few '{condition}' annotations, {'; '.join(parts)}")
    return messages
