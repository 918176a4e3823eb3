"""Forecasting a study from the forecasts of its runs, with each shared stage counted once."""

import itertools
from collections import defaultdict
from collections.abc import Collection
from typing import TypedDict

from flows.dry_run import Forecast, StageForecast, forecast_run, format_forecast
from fsl.config.method_registry import get_method_info
from fsl.config.schema import Experiment
from fsl.config.study import StudyPlan
from fsl.files.hashing import compute_digest
from fsl.machine import Machine

DATASET_SECTIONS = ("source", "classes", "mix")
# The config sections that determine a stage's output, by the first word of its name. Cache keys would be exact, but
# are unknown until the earlier stages have run. Any other stage depends on the whole config.
SECTIONS_BY_STAGE = {
    **dict.fromkeys(("sources", "download", "unpack", "decode"), ("source",)),
    "weights": ("encoders",),
    "catalog": ("source", "classes"),
    "plan": DATASET_SECTIONS,
    "support": (*DATASET_SECTIONS, "support", "evaluation"),
    **dict.fromkeys(("inputs", "profile", "embed"), (*DATASET_SECTIONS, "embedding", "weights")),
    "train": (*DATASET_SECTIONS, "embedding", "weights", "training"),
}


class WorkCounts(TypedDict):
    """The numbers of distinct data sets, base models and evaluated cells in a study, whether cached or not."""

    datasets: int
    base_models: int
    cells: int


class StudyForecast(Forecast):
    """The output of `study --dry-run --json`. `runs` has the label of each run."""

    runs: list[str]
    distinct: WorkCounts


def forecast_study(
    plan: StudyPlan, machine: Machine, *, dataset_only: bool = False, allowed_modules: Collection[str] = ()
) -> StudyForecast:
    """Forecast `plan` from the artifacts in `machine.home`. The options are those of `execute_pipeline`."""
    seen_units = defaultdict[str, set[str]](set)
    stages: dict[str, StageForecast] = {}
    stage_names: list[str] = []
    notices: list[str] = []
    for planned in plan.runs:
        forecast = forecast_run(planned.experiment, machine, dataset_only=dataset_only, allowed_modules=allowed_modules)
        notices += forecast["notices"]
        stage_names = _merge_orders(stage_names, [stage["name"] for stage in forecast["stages"]])
        for stage in forecast["stages"]:
            units = _list_work_units(stage["name"], planned.experiment)
            if new_fraction := len(units - seen_units[stage["name"]]) / len(units):
                stages[stage["name"]] = _add_stage(stages.get(stage["name"]), stage, new_fraction)
            seen_units[stage["name"]] |= units
    ordered_stages = [stages[name] for name in stage_names]
    download_bytes = max(stage["download_bytes"] for stage in ordered_stages)
    return StudyForecast(
        stages=ordered_stages,
        needed_bytes=sum(stage["stored_bytes"] for stage in ordered_stages) + download_bytes,
        free_bytes=forecast["free_bytes"],
        notices=list(dict.fromkeys(notices)),
        runs=[planned.label for planned in plan.runs],
        distinct=WorkCounts(
            datasets=len(seen_units["plan"]), base_models=len(seen_units["train"]), cells=len(seen_units["evaluate"])
        ),
    )


def _merge_orders(names: list[str], other_names: list[str]) -> list[str]:
    """Return `names` with each new one of `other_names` before the name that follows it there."""
    merged_names, index = list(names), len(names)
    for name in reversed(other_names):
        if name not in merged_names:
            merged_names.insert(index, name)
        index = merged_names.index(name)
    return merged_names


def _list_work_units(stage_name: str, experiment: Experiment) -> set[str]:
    """Return a digest for each part of a stage's work that runs can share: an encoder's model, a cell, or all of it."""
    config = experiment.model_dump(mode="json")
    kind = stage_name.partition(" ")[0]
    if kind not in ("train", "fit", "evaluate"):
        return {compute_digest([config[name] for name in SECTIONS_BY_STAGE.get(kind, config)])}
    shared_sections = [config[name] for name in SECTIONS_BY_STAGE["train"]]
    models = [compute_digest(shared_sections, encoder) for encoder in experiment.encoders]
    if kind == "train":
        return set(models)
    methods = [
        (name, config.get(get_method_info(name).section or ""), experiment.method_options.get(name))
        for name in experiment.methods
    ]
    episodes = (config["evaluation"] | {"protocols": None}, experiment.support.seed)
    grid = (experiment.evaluation.protocols, experiment.support.sizes, experiment.support.conditions)
    return {compute_digest(episodes, cell) for cell in itertools.product(models, methods, *grid)}


def _add_stage(total: StageForecast | None, stage: StageForecast, fraction: float) -> StageForecast:
    """Return `total` plus `fraction` of `stage`. A count that is unknown in either is unknown in the sum."""

    def add_counts(previous: int | None, count: int | None) -> int | None:
        return None if previous is None or count is None else previous + round(fraction * count)

    total = total or StageForecast(
        name=stage["name"], action="reuse", tasks=0, to_do=0, download_bytes=0, stored_bytes=0
    )
    return StageForecast(
        name=stage["name"],
        action=total["action"] if stage["action"] == "reuse" else stage["action"],
        tasks=add_counts(total["tasks"], stage["tasks"]),
        to_do=add_counts(total["to_do"], stage["to_do"]),
        download_bytes=total["download_bytes"] + round(fraction * stage["download_bytes"]),
        stored_bytes=total["stored_bytes"] + round(fraction * stage["stored_bytes"]),
    )


def format_study_forecast(forecast: StudyForecast) -> str:
    """Format `forecast` as its runs, their distinct work, and the table of `format_forecast`."""
    distinct = forecast["distinct"]
    return "\n".join(
        [
            f"Runs: {len(forecast['runs']):,}",
            *(f"  {label}" for label in forecast["runs"]),
            f"Distinct data sets: {distinct['datasets']:,}. Base models: {distinct['base_models']:,}. "
            f"Evaluated cells: {distinct['cells']:,}. A stage that runs share is counted once.",
            format_forecast(forecast),
        ]
    )
