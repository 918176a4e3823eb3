"""Fit a seeded sample of the paper's grid with the batched solver and with scikit-learn, on one core each.

The features come from RUN, or else from a small run on the demo's synthetic audio. Each sampled episode has its own
support size, condition and number of negatives, and has a fit for each novel class. scikit-learn runs twice: with the
tolerance of `logistic.solver=scikit-learn`, which is the ratio's baseline, and with its own looser default.
"""

import math
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import softplus

from benchmarks.process_monitor import measure_run
from benchmarks.run_context import load_run_context
from benchmarks.timing import time_call
from fsl.evaluation.counts import Scorer
from fsl.evaluation.metrics import compute_class_mean
from fsl.evaluation.support import Episodes
from fsl.machine import default_home
from fsl.methods.logistic_solvers import solve_in_batch, solve_with_scikit_learn
from fsl.runs import Run, find_run
from fsl.store import schemas

NEGATIVE_COUNTS = (100, 500, 1_000, 2_000, 5_000)
DEMO_OVERRIDES = [
    "methods=base",
    "classes={novel_val=2, novel_test=10}",
    "mix.soundscapes={novel_test=4000}",
    "training={features=2048, max_steps=1000}",
    "support.sizes=5,10,20,30",
]
SOLVERS: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "product": solve_in_batch,
    "baseline": solve_with_scikit_learn,
    "default_tolerance": partial(solve_with_scikit_learn, tolerance_per_clip=1e-4),
}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?")
    parser.add_argument("--home", type=Path, default=default_home())
    parser.add_argument("--fits", type=int, default=200)


def run_benchmark(options: Namespace) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as home:
        if options.run:
            source_run = find_run(options.home, options.run)
        else:
            source_run = measure_run("demo", DEMO_OVERRIDES, Path(home)).run
        fits, source_kind = _measure_fits(source_run, options.fits), source_run.experiment.source.kind
    print(fits.pivot_table(index="negatives", columns="solver", values=["seconds", "f_measure"]).round(3).to_string())
    seconds = fits.groupby("solver").seconds.sum()
    scores = fits.pivot(index="episode", columns="solver", values="f_measure")
    max_differences = scores.sub(scores.baseline, axis=0).abs().max()
    losses = fits.groupby("solver").loss.sum()
    return {
        "source": source_kind,
        "fits": int(fits.fits.sum()) // len(SOLVERS),
        "seconds": seconds.to_dict(),
        "f_measure": scores.mean().to_dict(),
        "largest_f_difference_in_an_episode": max_differences.drop("baseline").to_dict(),
        "agrees": bool(max_differences["product"] <= 0.01),
        "loss": losses.to_dict(),
        "as_accurate_as_default_tolerance": bool(losses["product"] <= losses.default_tolerance),
        "ratio_to_default_tolerance": seconds.default_tolerance / seconds["product"],
        "ratio": seconds.baseline / seconds["product"],
    }


@torch.no_grad()
def _measure_fits(source_run: Run, fit_count: int) -> pd.DataFrame:
    """Return the time and F-measure of each solver on enough episodes for `fit_count` fits."""
    experiment, context = source_run.experiment, load_run_context(source_run)
    queries, classes = context.get_queries("test"), context.classes["novel-test"]
    scorer, class_indices = Scorer(queries.clips), len(context.classes["base"]) + np.arange(len(classes))
    protocol, sizes = experiment.evaluation.protocols[0], experiment.support.sizes
    rng, rows = np.random.default_rng(0), []
    # Exclude import and compilation time.
    for solver in SOLVERS.values():
        solver(queries.features[None, :2], queries.features[2:9])
    for sample_index in range(math.ceil(fit_count / len(classes))):
        cycle, offset = divmod(sample_index, len(NEGATIVE_COUNTS))
        negative_count, size = NEGATIVE_COUNTS[offset], sizes[cycle % len(sizes)]
        filters = schemas.build_filters(protocol=protocol, support=rng.choice(experiment.support.conditions))
        halves = source_run.read_table(schemas.HALVES, filters=filters[:1])
        episodes = Episodes.from_tables(source_run.read_table(schemas.SUPPORT, filters=filters), halves, classes, size)
        episode = int(rng.integers(len(episodes)))
        negatives = context.get_training_features(rng.choice(len(context.training), negative_count, replace=False))
        positives = context.compute_features(episodes.support[episode])
        unscored = episodes.build_unscored_mask(queries.clips, range(episode, episode + 1))
        for name, solver in SOLVERS.items():
            seconds, (weights, intercepts) = time_call(partial(solver, positives, negatives))
            logits = (weights @ queries.features.T + intercepts[:, None]).numpy()
            counts = scorer.count_detections(logits, class_indices, unscored, reweight=protocol == "disjoint")
            loss = _compute_objective(positives, negatives, weights, intercepts)
            rows.append((sample_index, name, negative_count, len(classes), seconds, compute_class_mean(counts), loss))
    return pd.DataFrame(rows, columns=["episode", "solver", "negatives", "fits", "seconds", "f_measure", "loss"])


def _compute_objective(positives: Tensor, negatives: Tensor, weights: Tensor, intercepts: Tensor) -> float:
    """Return the regularized loss that every solver minimizes, summed over the fits."""
    positive_losses = softplus(-(positives @ weights[..., None])[..., 0] - intercepts[:, None]).mean(dim=1)
    negative_losses = softplus(weights @ negatives.T + intercepts[:, None]).mean(dim=1)
    clip_count = positives.shape[1] + len(negatives)
    return float((positive_losses + negative_losses).sum() * clip_count / 2 + weights.square().sum() / 2)
