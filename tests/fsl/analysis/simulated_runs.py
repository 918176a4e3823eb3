"""Runs with chosen scores, for tests that need no pipeline."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fsl.config.loading import load_experiment
from fsl.evaluation.summary import summarize_counts
from fsl.runs import publish_run
from fsl.store import schemas

POSITIVE_COUNT = 1_000
CLASS_SCORES = np.linspace(0.25, 0.55, 10)


def make_counts(class_scores, class_set, first_class, rng):
    """Return one cell's counts, in which each class's F-measure varies around its entry in `class_scores`."""
    episode_count = 20 if class_set == "novel" else 1
    scores = np.clip(class_scores + rng.normal(0, 0.02 * (episode_count > 1), (episode_count, len(class_scores))), 0, 1)
    episodes, class_indices = np.indices(scores.shape).reshape(2, -1)
    hits = np.round(POSITIVE_COUNT * scores.ravel()).astype(int)
    return pd.DataFrame(
        {
            "classes": class_set,
            "episode": episodes,
            "label": [f"{class_set}{first_class + index}" for index in class_indices],
            "stratum": "all",
            "level": pd.array([None] * len(hits), "Int32"),
            **dict.fromkeys(("positives", "scored_positives"), POSITIVE_COUNT),
            **dict.fromkeys(("negatives", "scored_negatives"), 19 * POSITIVE_COUNT),
            **dict.fromkeys(("hits", "weighted_hits"), hits),
            **dict.fromkeys(("false_alarms", "weighted_false_alarms"), POSITIVE_COUNT - hits),
            "average_precision": scores.ravel(),
            "support_recordings": 5,
        }
    )


def publish_simulated_run(home, novel_scores, *, experiment=None, first_class=0, seed=0, **details):
    """Publish a run whose `novel_scores` are each class's F-measure, by (encoder, method)."""
    rng, counts, summaries = np.random.default_rng(seed), [], []
    for (encoder, method), scores in novel_scores.items():
        cell = {"encoder": encoder, "method": method, "protocol": "disjoint", "n_support": 5, "support": "mono"}
        cell_counts = pd.concat(
            [make_counts(CLASS_SCORES, "base", 0, rng), make_counts(scores, "novel", first_class, rng)]
        )
        counts.append(cell_counts.assign(**cell))
        summaries.append(summarize_counts(cell_counts.reset_index(drop=True)).assign(**cell))
    encoders = {
        encoder: {"weights_sha256": None, "precision": "float32", "caution": None} for encoder, _ in novel_scores
    }
    classes = {"novel-test": sorted(counts[0].query("classes == 'novel'").label.unique())}
    with tempfile.TemporaryDirectory() as directory:
        for table in (schemas.CATALOG, schemas.CLIPS, schemas.SUPPORT):
            table.concatenate_parts([], Path(directory))
        for table, frames in ((schemas.COUNTS, counts), (schemas.SUMMARY, summaries)):
            frame = pd.concat(frames).reindex(columns=[*schemas.CELL, *table.columns])
            frame.to_parquet(table.get_path(Path(directory)), index=False)
        details = {"encoders": encoders, "classes": classes, "stages": []} | details
        return publish_run(home, experiment or load_experiment("esc50"), Path(directory), details)
