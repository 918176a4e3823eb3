"""Nightly series: the runs of one experiment on different dates."""

import re
from collections.abc import Iterable

from fsl.config.encoder_registry import split_encoder_name
from fsl.config.evaluation import CONDITIONS
from fsl.config.schema import Experiment
from fsl.files.hashing import compute_digest
from fsl.runs import Run

CHECKPOINT_NAME = re.compile(r"^(\w+):/.*?((?:@[\d-]+)*)$")


def compute_series_id(experiment: Experiment) -> str:
    """Return the series id of `experiment`. Runs of a series may differ in `mix.seed`, and in their checkpoints.

    A checkpoint's path is omitted, since a new checkpoint must be compared with its predecessors.
    """
    conditions = experiment.support.conditions
    if select_monitored_conditions(conditions) == select_monitored_conditions(CONDITIONS):
        conditions = CONDITIONS
    encoders = tuple(_remove_checkpoint_paths(name, index) for index, name in enumerate(experiment.encoders))
    support = experiment.support.model_copy(update={"conditions": conditions})
    normalized = experiment.model_copy(update={"encoders": encoders, "support": support})
    # Defaults are excluded, so that a setting added by a later release starts no new series.
    excluded: dict[str, set[str] | bool] = {"mix": {"seed"}, "preset": True, "weights": True}
    return compute_digest(normalized.model_dump(mode="json", exclude=excluded, exclude_defaults=True))


def get_run_series(run: Run) -> str | None:
    """Return the series id of `run`, or None if it is not nightly. The stored id varies by release, so is not used."""
    return compute_series_id(run.experiment) if "night" in run.record else None


def select_monitored_conditions(conditions: Iterable[str]) -> set[str]:
    """Omit `any` beside `mono` and `poly`, whose union it is, so that grids with and without it are comparable."""
    selected = set(conditions)
    return selected - {"any"} if selected >= {"mono", "poly"} else selected


def _remove_checkpoint_paths(encoder: str, index: int) -> str:
    """Replace each absolute path in the name `encoder` with `/INDEX`. A selection of layers is preserved."""
    return "+".join(CHECKPOINT_NAME.sub(rf"\1:/{index}\2", part) for part in split_encoder_name(encoder))
