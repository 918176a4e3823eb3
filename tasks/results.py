"""The stage that concatenates the tables that a run retains after its large artifacts are pruned."""

from collections.abc import Mapping, Sequence

from fsl.config.method_registry import BASE_METHODS
from fsl.store import schemas
from fsl.store.evaluation_schemas import PRECISION_RECALL
from fsl.store.schemas import Table
from fsl.store.tagger_schemas import TAGGER_TABLES
from tasks.arguments import ArtifactRef
from tasks.evaluate import Cell
from tasks.plan import Dataset
from tasks.sessions import SessionResults
from tasks.stage import JobPaths, PipelineContext, Stage
from tasks.support import DrawsBySplit
from tasks.train import TrainedModel

# An artifact, and the values of the cell columns to add to its rows.
type LabelledArtifact = tuple[ArtifactRef, Mapping[str, object]]


def write_results(
    paths: JobPaths,
    *,
    catalog: ArtifactRef,
    plans: Sequence[ArtifactRef],
    support: Sequence[ArtifactRef],
    models: Sequence[LabelledArtifact],
    cells: Sequence[Cell],
    sessions: SessionResults | None,
    is_annotated: bool,
    tagger_cells: Sequence[LabelledArtifact],
) -> None:
    """Concatenate each table of `catalog`, `plans`, the test `support`, `models` and all cells into one file."""

    def gather_tables(tables: Sequence[Table], artifacts: Sequence[LabelledArtifact]) -> None:
        for table in tables:
            table.concatenate_parts(
                [(artifact.directory, dict(cell)) for artifact, cell in artifacts], paths.output_directory
            )

    fits = [(cell.fit, cell.key) for cell in cells if cell.fit]
    evaluations = [(cell.evaluation, cell.key) for cell in cells]
    gather_tables([schemas.CATALOG, schemas.LEFT_OUT], [(catalog, {})])
    gather_tables(
        [schemas.SOUNDSCAPES, schemas.EVENTS, schemas.CLIPS, schemas.CONTENTS], [(plan, {}) for plan in plans]
    )
    gather_tables([schemas.SUPPORT, schemas.HALVES], [(draws, {}) for draws in support])
    gather_tables([schemas.CURVES], [*models, *fits])
    gather_tables([schemas.TUNING], fits)
    gather_tables([schemas.COUNTS, schemas.CONFUSION, schemas.ERRORS, PRECISION_RECALL], evaluations)
    gather_tables([schemas.SUMMARY], [*evaluations, *tagger_cells])
    if is_annotated:
        gather_tables([schemas.RECORDINGS, schemas.ANNOTATIONS], [(catalog, {})])
    if tagger_cells:
        gather_tables(TAGGER_TABLES, tagger_cells)
    if sessions:
        sessions.write_tables(paths.output_directory)


RESULTS = Stage("results", "results", 3, write_results)


def gather_results(
    context: PipelineContext,
    dataset: Dataset,
    draws: DrawsBySplit,
    models: Sequence[TrainedModel],
    cells: Sequence[Cell],
    *,
    sessions: SessionResults | None = None,
    tagger_cells: Sequence[LabelledArtifact] = (),
) -> ArtifactRef:
    """Build the artifact with every table of the run. `draws`, `models` and `cells` are empty if no clip is scored."""
    job = RESULTS.create_job(
        context.store,
        "results",
        catalog=dataset.catalog.artifact,
        plans=list(dataset.plans.values()),
        support=[support.artifact for (split, _), support in draws.items() if split == "novel-test"],
        models=[
            (model.artifact, {"encoder": model.encoder_name, "method": BASE_METHODS[model.variant.name]})
            for model in models
        ],
        cells=cells,
        sessions=sessions,
        is_annotated=dataset.catalog.annotated is not None,
        tagger_cells=tagger_cells,
    )
    context.build_jobs("results", [job])
    return job.output
