"""Pruning a home: old runs' artifacts, and what Prefect has recorded about their tasks. It imports no Prefect."""

from dataclasses import dataclass
from pathlib import Path

from flows.service.database import delete_task_history
from fsl.runs.maintenance import PrunedArtifact, list_stale_flow_runs, prune_artifacts
from fsl.store.artifacts import Store
from tasks.job import CACHE_KEY_PREFIX


@dataclass(frozen=True)
class PruningResult:
    """The pruned artifacts, and the number of pruned task runs in Prefect's database."""

    artifacts: list[PrunedArtifact]
    task_run_count: int


def prune_home(home: Path, *, keep: int, remove: bool, series: str | None = None) -> PruningResult:
    """Prune artifacts as `prune_artifacts` does, and the task runs, logs and cache records of the same runs."""
    # Pruning discards failed attempts, which have the ids of their flow runs.
    flow_run_ids = list_stale_flow_runs(home, keep=keep, series=series)
    artifacts = prune_artifacts(home, keep=keep, remove=remove, series=series)
    if remove:
        _delete_cache_records(home)
    return PruningResult(artifacts, delete_task_history(home / "prefect", flow_run_ids, dry_run=not remove))


def _delete_cache_records(home: Path) -> None:
    """Delete Prefect's cache record of each job that has no artifact."""
    record_paths = list(home.glob(f"prefect/storage/{CACHE_KEY_PREFIX}*"))
    stored_keys = {name.partition("/")[2] for name, _ in Store(home).list_directories()}
    for path in record_paths:
        if path.name.removeprefix(CACHE_KEY_PREFIX) not in stored_keys:
            path.unlink(missing_ok=True)
