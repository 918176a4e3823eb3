"""The inputs of each evaluated cell, for computing its logits again: in sessions, and in an export."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fsl.methods.spec import MethodSpec
from fsl.store.schemas import CellKey
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.evaluate import Cell, load_cell
from tasks.method_context import MethodContextSpec, create_context_spec
from tasks.plan import Dataset
from tasks.scratch_encoder import attach_scratch_encoder
from tasks.stage import PipelineContext
from tasks.support import CellEpisodes, DrawsBySplit
from tasks.train import TrainedModel

if TYPE_CHECKING:
    from fsl.methods.base import Learner
    from fsl.methods.context import Queries


@dataclass(frozen=True)
class CellInputs:
    """The arguments from which the artifact `evaluation` of the cell `key` was computed."""

    key: Unkeyed[CellKey]
    evaluation: ArtifactRef
    context: MethodContextSpec
    method: MethodSpec
    fit: ArtifactRef | None
    episodes: CellEpisodes
    seed: int

    def load_learner(self) -> tuple[Learner, Queries]:
        """Return the fitted learner, and the test queries."""
        return load_cell(self.context, self.method, self.fit, self.episodes, self.seed)[:2]


def list_cell_inputs(
    context: PipelineContext,
    dataset: Dataset,
    draws: DrawsBySplit,
    models: Sequence[TrainedModel],
    methods: Sequence[MethodSpec],
    cells: Sequence[Cell],
) -> list[CellInputs]:
    """Return the inputs of `cells`, which `evaluate_grid` returned for the other arguments."""
    methods_by_name = {method.name: method for method in methods}
    specs = {
        (model.encoder_name, method.name): create_context_spec(
            attach_scratch_encoder(context, dataset, model, method)[0],
            dataset,
            "test",
            context.device if method.info.uses_gpu else "cpu",
        )
        for model in models
        for method in methods
        if method.info.variant == model.variant.name
    }
    return [
        CellInputs(
            key=Unkeyed(cell.key),
            evaluation=cell.evaluation,
            context=specs[cell.key["encoder"], cell.key["method"]],
            method=methods_by_name[cell.key["method"]],
            fit=cell.fit,
            episodes=draws["novel-test", cell.key["protocol"]].cells[cell.key["n_support"], cell.key["support"]],
            seed=context.experiment.evaluation.seed,
        )
        for cell in cells
    ]
