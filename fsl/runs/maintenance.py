"""Pruning and verifying stored artifacts. Neither deletes a run's results."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fsl.errors import ShotcallerError
from fsl.runs import Run, list_runs
from fsl.runs.series import get_run_series
from fsl.store.artifacts import DOWNLOADED_KINDS, Store, matches_manifest
from fsl.store.attempts import Attempt, list_attempts


@dataclass(frozen=True)
class PrunedArtifact:
    """An artifact that pruning selected, and its size in bytes."""

    kind: str
    directory: Path
    byte_count: int


@dataclass
class _RunSet:
    """Finished `runs`, and `attempts` with the claims that they had when they were listed."""

    runs: list[Run] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    claims: set[str] = field(default_factory=set)

    def add_attempt(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self.claims |= attempt.claims

    def collect_artifact_names(self) -> set[str]:
        return self.claims.union(*(run.record.get("artifacts", ()) for run in self.runs))

    def collect_flow_run_ids(self) -> set[str]:
        run_ids = [run.record.get("flow_run") for run in self.runs]
        return set(filter(None, [*run_ids, *(attempt.details.get("flow_run") for attempt in self.attempts)]))


def prune_artifacts(home: Path, *, keep: int, remove: bool, series: str | None = None) -> list[PrunedArtifact]:
    """Return the artifacts that no retained or live run uses. Downloads are never included.

    Args:
        home: The home whose store is pruned.
        keep: The number of latest dates to retain in each nightly series, and of newest other runs.
        remove: Whether to delete the artifacts. Otherwise this is a dry run.
        series: A series id. It limits pruning to the artifacts of that series' older or failed runs.
    """
    if not (home / "store").is_dir():
        return []
    store = Store(home)
    with store.create_pruning_lock():
        retained, stale = _partition_runs(home, keep, series)
        required_names, stale_names = retained.collect_artifact_names(), stale.collect_artifact_names()
        pruned_artifacts = [
            PrunedArtifact(name.partition("/")[0], directory, _measure_directory_size(directory))
            for name, directory in store.list_directories()
            if name not in required_names
            and not name.startswith(DOWNLOADED_KINDS)
            and (series is None or name in stale_names)
        ]
        if remove:
            pruned_artifacts = [artifact for artifact in pruned_artifacts if store.remove_artifact(artifact.directory)]
            for attempt in stale.attempts:
                attempt.discard_state()
            store.remove_unused_locks()
    return pruned_artifacts


def list_stale_flow_runs(home: Path, *, keep: int, series: str | None = None) -> set[str]:
    """Return the ids of the flow runs that only pruned runs belong to. The arguments are those of `prune_artifacts`."""
    retained, stale = _partition_runs(home, keep, series)
    return stale.collect_flow_run_ids() - retained.collect_flow_run_ids()


def _partition_runs(home: Path, keep: int, series: str | None) -> tuple[_RunSet, _RunSet]:
    """Return the runs whose artifacts are retained, and the others."""
    retained, stale = _RunSet(), _RunSet()
    # Attempts are read before runs: an attempt that ends in between has published its run by then.
    for attempt in list_attempts(home):
        is_stale = not attempt.is_live and series in (None, attempt.details.get("series"))
        (stale if is_stale else retained).add_attempt(attempt)
    for run_series, runs in _group_runs_by_series(home).items():
        retained_runs = set(_select_retained_runs(runs, keep) if series in (None, run_series) else runs)
        for run in runs:
            (retained if run in retained_runs else stale).runs.append(run)
    return retained, stale


def _group_runs_by_series(home: Path) -> dict[str | None, list[Run]]:
    """Return the runs of each series, newest first. Runs that are not nightly have the key None."""
    runs_by_series = defaultdict[str | None, list[Run]](list)
    for run in list_readable_runs(home):
        try:
            series = get_run_series(run)
        except ShotcallerError:
            # The config is invalid, so only the stored id is available.
            series = run.record["night"].get("series")
        runs_by_series[series].append(run)
    return runs_by_series


def _select_retained_runs(runs: list[Run], retained_count: int) -> list[Run]:
    """Return the newest run of each of the `retained_count` latest dates, or that many newest runs if not nightly."""
    runs_by_date = {run.record["night"]["date"] if "night" in run.record else run.id: run for run in reversed(runs)}
    return [runs_by_date[date] for date in sorted(runs_by_date, reverse=True)[:retained_count]]


def list_readable_runs(home: Path) -> Iterator[Run]:
    """Yield the runs of `home` whose records can be parsed, newest first."""
    for run in list_runs(home):
        with contextlib.suppress(ShotcallerError):
            if run.record:
                yield run


def _measure_directory_size(directory: Path) -> int:
    byte_count = 0
    for path in directory.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            byte_count += path.stat().st_size if path.is_file() else 0
    return byte_count


def verify_artifacts(home: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the directory of each artifact and run in `home`, and whether its checksums match its manifest.

    A corrupt artifact is deleted, so that the next run rebuilds it. A corrupt run is only reported.
    """
    store = Store(home)
    for name, directory in store.list_directories():
        if directory == store.get_artifact_directory(*name.split("/")):
            # An artifact that was pruned concurrently is not corrupt.
            is_intact = matches_manifest(directory, verify_all_checksums=True) or not directory.exists()
            if not is_intact:
                store.remove_artifact(directory)
            yield directory, is_intact
    for run in list_runs(home):
        yield run.path, matches_manifest(run.path, verify_all_checksums=True)
