"""Computing a finished run's per-clip scores again, from its cached artifacts."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from flows.pipeline import NotCachedError, Pipeline, require_cached
from fsl.core.devices import resolve_devices
from fsl.errors import ShotcallerError
from fsl.runs import Run
from fsl.runs.score_selection import ScoreSelection
from fsl.store.schemas import CELL
from tasks.arguments import Unkeyed
from tasks.cell_inputs import CellInputs

if TYPE_CHECKING:
    from fsl.runs.export_scores import LoadedCell


def find_cell_inputs(run: Run, selection: ScoreSelection, allowed_modules: Collection[str] = ()) -> list[CellInputs]:
    """Return the inputs of the cells of `selection`, whose cache keys prove that they are those that `run` evaluated.

    `allowed_modules` are the user modules whose code may run.
    """
    error = ShotcallerError(
        f"The artifacts of the run {run.id} are not in the home {run.home}, or its sources, weights or code have "
        "changed.\nPass the run's own home as --home, or run its experiment again and export the new run."
    )
    pipeline = Pipeline(run.experiment, run.home, run.record["device"], require_cached, allowed_modules=allowed_modules)
    try:
        pipeline.run()
    except NotCachedError:
        raise error from None
    cells = [
        inputs for inputs in pipeline.cell_inputs if tuple(map(dict(inputs.key.value).get, CELL)) in selection.cells
    ]
    if not {inputs.evaluation.name for inputs in cells} <= set(run.record.get("artifacts", ())):
        raise error
    if absent_cells := selection.cells - {tuple(map(dict(inputs.key.value).get, CELL)) for inputs in cells}:
        method = dict(zip(CELL, next(iter(absent_cells)), strict=True))["method"]
        raise ShotcallerError(f"The method {method} has no per-clip scores. Select the others with --method.")
    return cells


def export_scores(cells: Sequence[CellInputs], selection: ScoreSelection, output_directory: Path) -> None:
    """Write `scores.parquet` for `cells`, from `find_cell_inputs`."""
    from fsl.runs.export_scores import write_scores

    write_scores(_load_cells(cells), selection, output_directory)


def _load_cells(cells: Sequence[CellInputs]) -> Iterator[LoadedCell]:
    for inputs in cells:
        # A run on a GPU can be exported on a machine that has none.
        device = resolve_devices("cpu" if inputs.context.device.value == "cpu" else "auto")[0]
        local_inputs = replace(inputs, context=replace(inputs.context, device=Unkeyed(device)))
        yield inputs.key.value, *local_inputs.load_learner(), inputs.episodes.read_episodes()
