"""The stage that scores each cell in incremental sessions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fsl.evaluation.sessions import SessionGroups, split_into_sessions, summarize_sessions
from fsl.store.evaluation_schemas import SESSION_CLASSES, SESSION_STATISTICS, SESSIONS
from fsl.store.schemas import CellKey
from tasks.arguments import ArtifactRef
from tasks.catalog import Catalog
from tasks.cell_inputs import CellInputs
from tasks.stage import JobPaths, PipelineContext, Stage


@dataclass(frozen=True)
class SessionResults:
    """The class names that each of the sessions 0 to S adds, and the artifact of each cell."""

    classes: SessionGroups
    cells: tuple[tuple[ArtifactRef, CellKey], ...]

    def write_tables(self, directory: Path) -> None:
        """Write a run's three session tables to `directory`."""
        for table in (SESSIONS, SESSION_STATISTICS):
            table.concatenate_parts([(artifact.directory, dict(key)) for artifact, key in self.cells], directory)
        rows = [(session, label) for session, labels in enumerate(self.classes) for label in labels]
        SESSION_CLASSES.write_rows(pd.DataFrame(rows, columns=SESSION_CLASSES.columns), directory)


def write_sessions(paths: JobPaths, *, inputs: CellInputs, groups: SessionGroups) -> None:
    """Score the cell of `inputs` as each of `groups` is added, and write its summaries and their statistics."""
    from fsl.methods.session_runner import evaluate_sessions

    scores = evaluate_sessions(*inputs.load_learner(), inputs.episodes.read_episodes(), groups)
    summary, statistics = summarize_sessions(scores)
    SESSIONS.write_rows(summary, paths.output_directory)
    SESSION_STATISTICS.write_rows(statistics, paths.output_directory)


EVALUATE_SESSIONS = Stage("sessions", "sessions", 1, write_sessions)


def plan_sessions(context: PipelineContext, catalog: Catalog) -> SessionGroups:
    """Return the novel classes of each session from 1, or raise if `evaluation.sessions` does not divide them."""
    evaluation = context.experiment.evaluation
    return split_into_sessions(catalog.classes["novel-test"], evaluation.sessions, evaluation.seed)


def build_sessions(
    context: PipelineContext, catalog: Catalog, groups: SessionGroups, cells: Sequence[CellInputs]
) -> SessionResults | None:
    """Score `cells` in the sessions that add `groups`. Return None if either is empty."""
    if not (groups and cells):
        return None
    jobs = [
        EVALUATE_SESSIONS.create_job(
            context.store,
            "{encoder} {method} {protocol} n={n_support} {support}".format_map(inputs.key.value),
            inputs=inputs,
            groups=groups,
        ).set_gpu_share(inputs.context.device.value)
        for inputs in cells
    ]
    context.build_jobs("sessions", jobs)
    artifacts = tuple((job.output, inputs.key.value) for job, inputs in zip(jobs, cells, strict=True))
    return SessionResults((catalog.classes["base"], *groups), artifacts)
