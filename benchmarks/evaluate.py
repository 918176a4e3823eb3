"""Score episodes at the paper's size, against a loop of scikit-learn metric calls on the same logits.

Both score only the 15 novel classes, since no draw changes a base class's scores. The logits are
random, with positives raised so that the ranking is about as good as a real method's.
"""

from argparse import ArgumentParser, Namespace

import numpy as np
import pandas as pd

from benchmarks.reference_scores import compute_reference_scores
from benchmarks.synthetic_plans import make_clip_set, make_synthetic_catalog
from benchmarks.timing import time_call
from fsl.evaluation.counts import Scorer, iterate_unscored_rows
from fsl.evaluation.metrics import METRICS, add_metrics
from fsl.evaluation.support import Episodes, draw_support

BASE_CLASS_COUNT, NOVEL_CLASS_COUNT, SUPPORT_SIZE = 59, 15, 5


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--episodes", type=int, default=10)


def run_benchmark(options: Namespace) -> dict[str, object]:
    base, novel = (
        make_synthetic_catalog([f"{role}{index:02d}" for index in range(count)], recordings=30, max_seconds=4)
        for role, count in (("base", BASE_CLASS_COUNT), ("novel", NOVEL_CLASS_COUNT))
    )
    queries = make_clip_set({"base-test": (30_000, base), "novel-test": (8_000, novel)})
    pool = make_clip_set({"novel-test": (8_000, novel)})
    support_tables = draw_support(
        pool,
        conditions=["mono"],
        size=SUPPORT_SIZE,
        episode_count=options.episodes,
        seed=0,
        split="novel-test",
        protocol="disjoint",
    )
    episodes = Episodes.from_tables(*support_tables, pool.classes, SUPPORT_SIZE)
    classes = BASE_CLASS_COUNT + np.tile(np.arange(NOVEL_CLASS_COUNT), options.episodes)
    logits = np.random.default_rng(0).standard_normal((len(classes), len(queries)), dtype=np.float32) - 2
    logits += 2 * queries.targets[:, classes].T.toarray()
    unscored = episodes.build_unscored_mask(queries, range(options.episodes))

    def score_with_product() -> pd.DataFrame:
        return add_metrics(Scorer(queries).count_detections(logits, classes, unscored, reweight=True))

    def score_with_baseline() -> pd.DataFrame:
        detectors = enumerate(zip(logits, classes, iterate_unscored_rows(unscored, len(logits)), strict=True))
        return pd.concat(
            compute_reference_scores(queries, *arguments, reweight=True).assign(detector=index)
            for index, arguments in detectors
        )

    score_with_product()  # Loads the compiled code.
    product_seconds, actual = time_call(score_with_product)
    baseline_seconds, expected = time_call(score_with_baseline)
    paired = actual.dropna(subset="recall").merge(expected, on=["detector", "stratum", "level"], how="outer")
    difference = np.max([np.abs(paired[f"{name}_x"] - paired[f"{name}_y"]).to_numpy() for name in METRICS])
    return {
        "queries": len(queries),
        "episodes": options.episodes,
        "product_seconds_per_episode": product_seconds / options.episodes,
        "baseline_seconds_per_episode": baseline_seconds / options.episodes,
        "largest_difference": float(difference),
        "agrees": bool(difference < 1e-9),
        "ratio": baseline_seconds / product_seconds,
    }
