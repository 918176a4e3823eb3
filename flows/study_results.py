"""Finding a study's finished runs, and publishing its results. This module imports no Prefect."""

import contextlib
from collections.abc import Collection, Mapping
from pathlib import Path

from flows.pipeline import NotCachedError, Pipeline, require_cached
from fsl.analysis.latex_tables import format_latex_tables
from fsl.analysis.references import format_bibtex
from fsl.analysis.replicates import PooledRun
from fsl.analysis.study_summary import summarize_study
from fsl.config.study import StudyPlan
from fsl.core.devices import get_local_device_type
from fsl.errors import ShotcallerError
from fsl.files.hashing import compute_digest
from fsl.machine import Machine
from fsl.runs import Run, list_runs
from fsl.runs.study import CONFIG_FILE, REFERENCES_FILE, TABLES_FILE, Study, StudyDetails, StudyMember, publish_study
from fsl.store.artifacts import matches_manifest


class IncompleteStudyError(ShotcallerError):
    """Some runs failed. `study` was published with the others."""

    def __init__(self, message: str, study: Study) -> None:
        super().__init__(message)
        self.study = study


def find_finished_runs(
    plan: StudyPlan, machine: Machine, *, dataset_only: bool = False, allowed_modules: Collection[str] = ()
) -> dict[str, Run]:
    """Return the runs of `machine.home` that `plan` would only duplicate, by label, so that a study resumes.

    A run qualifies if it has the same config, and its results have the cache key that the current inputs give.
    """
    runs_by_config: dict[str, list[Run]] = {}
    for run in list_runs(machine.home):
        with contextlib.suppress(ShotcallerError):
            runs_by_config.setdefault(compute_digest(run.record["config"]), []).append(run)
    finished_runs: dict[str, Run] = {}
    for planned in plan.runs:
        if not (candidates := runs_by_config.get(compute_digest(planned.experiment.model_dump(mode="json")))):
            continue
        device = get_local_device_type(machine)
        pipeline = Pipeline(planned.experiment, machine.home, device, require_cached, allowed_modules=allowed_modules)
        # If an input has become invalid, the run reports that when it is executed.
        with contextlib.suppress(NotCachedError, ShotcallerError, OSError):
            _, details = pipeline.run(dataset_only=dataset_only)
            for run in candidates:
                if set(run.record["artifacts"]) >= set(details["artifacts"]) and matches_manifest(run.path):
                    finished_runs.setdefault(planned.label, run)
    return finished_runs


def publish_results(
    home: Path, plan: StudyPlan, results: Mapping[str, Run | ShotcallerError], flow_run_id: str | None = None
) -> Study:
    """Publish the study of `plan`, whose `results` are each run or its error, by label. Raise if all are errors."""
    members, pooled_runs = [], []
    for planned in plan.runs:
        result = results[planned.label]
        member = StudyMember(values=planned.values, seed=planned.seed, fold=planned.fold, run=None, error=None)
        if isinstance(result, Run):
            member["run"] = result.id
            pooled_runs.append(PooledRun(result, planned.values, planned.seed, planned.fold))
        else:
            member["error"] = str(result)
        members.append(member)
    if not pooled_runs:
        raise ShotcallerError(f"Every run of the study failed. The first error: {members[0]['error']}")
    summary = summarize_study(pooled_runs)
    details = StudyDetails(
        name=plan.config.name,
        sweep=plan.sweep,
        seeds=plan.config.seeds,
        folds=plan.config.folds,
        members=members,
        cautions=list(dict.fromkeys(caution for pooled_run in pooled_runs for caution in pooled_run.run.cautions)),
        flow_run=flow_run_id,
    )
    texts = {
        CONFIG_FILE: plan.toml,
        TABLES_FILE: format_latex_tables(summary, pooled_runs),
        REFERENCES_FILE: format_bibtex([pooled_run.run.experiment for pooled_run in pooled_runs]),
    }
    return publish_study(home, plan.runs[0].experiment.name, details, summary, texts)


def check_failures(study: Study) -> None:
    """Raise `IncompleteStudyError` if a run of `study` failed."""
    members = study.record["members"]
    if errors := [member["error"] for member in members if member["run"] is None]:
        raise IncompleteStudyError(
            f"{len(errors)} of {len(members)} runs failed. The first error: {errors[0]}\n"
            f"The others are in {study.path}. Run the study again to retry only the failed runs.",
            study,
        )
