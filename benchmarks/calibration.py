"""Compare our methods with the published and the tuned baselines, and ablate each step, on finished runs.

At n = 5 with monophonic support, each variant is fitted on the validation classes and scored on the test classes, or
with `--validation` on other episodes of the validation classes. Scores are means over the runs.
The ratio is the novel F-measure of `self-training` over that of the best tuned baseline.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.episodes import draw_episodes
from benchmarks.run_context import load_run_context
from fsl.config.methods import MethodConfig
from fsl.evaluation.metrics import compute_class_mean
from fsl.machine import default_home
from fsl.methods.episode_runner import evaluate_learner
from fsl.methods.parameters import MethodParameters
from fsl.methods.spec import resolve_method
from fsl.runs import Run, find_run

PUBLISHED_BASELINES = ["prototype", "dfsl", "logistic"]
TUNED_BASELINES = [f"{name}-tuned" for name in PUBLISHED_BASELINES]
BEST_METHOD = "self-training"
SUPPORT_SIZE = 5
CONDITION = "mono"
# A method and overrides of its section, by display name.
VARIANTS: dict[str, tuple[str, dict[str, object]]] = {
    **{name: (name, {}) for name in (*PUBLISHED_BASELINES, *TUNED_BASELINES, "calibrated", BEST_METHOD)},
    "logistic, tuned threshold": ("logistic", {"threshold": "tuned"}),
    "self-training, no penalty": (BEST_METHOD, {"base_penalty": 0.0, "neighbor_penalty": 0.0}),
    "calibrated, no penalty": ("calibrated", {"base_penalty": 0.0, "neighbor_penalty": 0.0}),
    "calibrated, no support offset": ("calibrated", {"support_fraction": 0.0}),
    "calibrated, no recording filter": ("calibrated", {"min_direction_weight": 1e3, "dimensions": 1_000_000}),
    "calibrated, no reliability weights": ("calibrated", {"reliability_power": 0.0}),
    "calibrated, no whitening": ("calibrated", {"shrinkage": 1e3, "half_weight_variance": 1e-4}),
}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--home", type=Path, default=default_home())
    parser.add_argument("--validation", action="store_true", help="score the validation classes, and no test class")
    parser.add_argument("--episodes", type=int, default=100)


def run_benchmark(options: Namespace) -> dict[str, object]:
    runs = [find_run(options.home, name) for name in options.runs]
    stage = "val" if options.validation else "test"
    rows = [row for run in runs for row in score_variants(run, list(VARIANTS), stage, options.episodes)]
    means = pd.DataFrame(rows, columns=["name", "f_measure", "average_precision"]).groupby("name", sort=False).mean()
    print(means.round(3))
    return {
        "runs": len(runs),
        "classes": f"novel-{stage}",
        "scores": means.round(3).to_dict("index"),
        "ratio_to_published": means.f_measure[BEST_METHOD] / means.f_measure[PUBLISHED_BASELINES].max(),
        "ratio": means.f_measure[BEST_METHOD] / means.f_measure[TUNED_BASELINES].max(),
    }


def score_variants(
    run: Run, names: Sequence[str], stage: str, episode_count: int
) -> Iterator[tuple[str, float, float]]:
    """Yield each of `names` with its F-measure and average precision on the novel classes of `stage`."""
    experiment, context = run.experiment, load_run_context(run)
    seed, validation_count = experiment.support.seed, experiment.evaluation.validation_episodes
    validation = draw_episodes(
        context, "novel-val", size=SUPPORT_SIZE, condition=CONDITION, episode_count=validation_count, seed=seed
    )
    scored_episodes = draw_episodes(
        context,
        f"novel-{stage}",
        size=SUPPORT_SIZE,
        condition=CONDITION,
        episode_count=episode_count,
        seed=seed + (stage == "val"),
    )
    for name in names:
        method_name, overrides = VARIANTS[name]
        spec = resolve_method(method_name, experiment)
        assert isinstance(spec.options, MethodConfig)
        method, method_options = spec.load_method(), spec.options.model_copy(update=overrides)
        parameters = MethodParameters(
            SUPPORT_SIZE, CONDITION, method_options, experiment.evaluation.seed, scored_episodes
        )
        learner = method.create_learner(context, parameters, method.fit(context, parameters, validation).state)
        counts = evaluate_learner(learner, context.get_queries(stage), scored_episodes).counts.query(
            "classes == 'novel'"
        )
        yield name, compute_class_mean(counts), compute_class_mean(counts, "average_precision")
