"""Tables that span all the runs in a home."""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pandas as pd

from fsl.core.progress import format_duration
from fsl.errors import ShotcallerError
from fsl.runs import RECORD_FILE, Run, list_runs
from fsl.runs.record import NightRecord, is_dataset_only
from fsl.runs.series import get_run_series
from fsl.runs.study import Study
from fsl.store.attempts import list_attempts

RUN_COLUMNS = ["Run", "Name", "Status", "Encoders", "Time", "flow_run"]
NIGHT_COLUMNS = ["date", "run", "encoder", "method", "score_name", "score", "flagged"]
RUN_ID_PREFIX = re.compile(r"^(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)\d\d-\d+-")


@dataclass(frozen=True)
class RunOverview:
    """The record entries that these tables need. A full record lists thousands of artifacts, so is not cached."""

    status: str
    # The run is pruned if any of these artifacts is absent.
    prunable_artifacts: tuple[str, ...] = ()
    encoders: tuple[str, ...] = ()
    duration: str = ""
    flow_run: str | None = None
    night: NightRecord | None = None
    series: str | None = None
    # The name that the user gave.
    name: str | None = None


def format_run_names(runs_by_id: Mapping[str, Run]) -> dict[str, str]:
    """Map each run id to `YYYY-MM-DD HH:MM NAME` and any night's date, or to itself if that would not be unique."""
    return _add_times({run_id: _format_run_name(run_id, _get_overview(run)) for run_id, run in runs_by_id.items()})


def format_study_names(studies_by_id: Mapping[str, Study]) -> dict[str, str]:
    """Map each study id to its time and name, as `format_run_names` does."""
    names = {study_id: RUN_ID_PREFIX.sub("", study_id) for study_id in studies_by_id}
    for study_id, study in studies_by_id.items():
        with contextlib.suppress(ShotcallerError):
            names[study_id] = study.record["name"] or names[study_id]
    return _add_times(names)


def _add_times(names_by_id: Mapping[str, str]) -> dict[str, str]:
    names = {
        key: match.expand(r"\1-\2-\3 \4:\5 ") + name if (match := RUN_ID_PREFIX.match(key)) else name
        for key, name in names_by_id.items()
    }
    name_counts = Counter(names.values())
    return {key: name if name_counts[name] == 1 else key for key, name in names.items()}


def _format_run_name(run_id: str, overview: RunOverview) -> str:
    name = overview.name or RUN_ID_PREFIX.sub("", run_id)
    return f"{name}, night of {overview.night['date']}" if overview.night else name


def list_unfinished_runs(home: Path) -> pd.DataFrame:
    """Return the `RUN_COLUMNS` of the running, stopped, failed and killed runs in `home`."""
    rows = []
    for attempt in list_attempts(home):
        details, status = attempt.details, "unfinished"
        # Testing the lock fails in a read-only home.
        with contextlib.suppress(OSError):
            exit_status = details.get("stop_reason") or ("failed" if "error" in details else "killed")
            status = "running" if attempt.is_live else exit_status
        if "stage" in details:
            status += f" at {details['stage']}"
        if "error" in details and "stop_reason" not in details:
            status += f": {details['error']}"
        name = details.get("name", "")
        rows.append((f"{attempt.directory.name}-{name}", name, status, "", "", details.get("flow_run")))
    return pd.DataFrame(rows, columns=RUN_COLUMNS)


def list_all_runs(home: Path) -> pd.DataFrame:
    """Return the `RUN_COLUMNS` of the finished and unfinished runs in `home`, newest first."""
    rows = []
    for run in list_runs(home):
        overview = _get_overview(run)
        is_pruned = any(not (home / "store" / artifact).is_dir() for artifact in overview.prunable_artifacts)
        status = f"{overview.status}, pruned" if is_pruned else overview.status
        name = _format_run_name(run.id, overview)
        rows.append((run.id, name, status, ", ".join(overview.encoders), overview.duration, overview.flow_run))
    runs = pd.concat([list_unfinished_runs(home), pd.DataFrame(rows, columns=RUN_COLUMNS)])
    return runs.sort_values("Run", ascending=False, ignore_index=True)


def list_nightly_scores(selected_run: Run) -> pd.DataFrame:
    """Return the `NIGHT_COLUMNS` of each monitored score in the series of `selected_run`, oldest date first.

    If that run is not nightly, the series is that of the newest nightly run. A date has only its newest run.
    """
    series = _get_overview(selected_run).series
    nights_by_date: dict[str, tuple[str, NightRecord, Sequence[str]]] = {}
    for run in list_runs(selected_run.home):
        overview = _get_overview(run)
        series = series or overview.series
        if overview.night and overview.series == series:
            nights_by_date.setdefault(overview.night["date"], (run.id, overview.night, overview.encoders))
    rows = []
    for date, (run_id, night, encoders) in sorted(nights_by_date.items()):
        # A local checkpoint's name is its path, which may vary within a series, so the newest names are used.
        newest_encoders = nights_by_date[max(nights_by_date)][2]
        for encoder, newest_encoder in zip(encoders, newest_encoders, strict=True):
            for score_name, score in night["scores"].items():
                if score_name.startswith(f"{encoder} "):
                    method = score_name.removeprefix(f"{encoder} ").removesuffix(" F").removesuffix(" novel")
                    flag = next((flag for flag in night["flags"] if flag.startswith(f"{score_name} is")), "")
                    rows.append((date, run_id, newest_encoder, method, score_name, score, flag))
    return pd.DataFrame(rows, columns=NIGHT_COLUMNS)


def _get_overview(run: Run) -> RunOverview:
    try:
        return _read_overview(run.path, run.home, (run.path / RECORD_FILE).stat().st_mtime_ns)
    except OSError, ShotcallerError, LookupError, TypeError:
        return RunOverview("record unreadable")


@lru_cache(maxsize=8_192)
def _read_overview(path: Path, home: Path, modification_time: int) -> RunOverview:
    """Read the record at `path`. `modification_time` only invalidates the cache entry."""
    run = Run(path, home)
    record = run.record
    night = record.get("night")
    status = "data set" if is_dataset_only(record) else "finished"
    model_artifacts = tuple(model["model"] for model in record["models"].values())
    return RunOverview(
        status="flagged" if night and night["flags"] else status,
        prunable_artifacts=model_artifacts or tuple(record["plans"].values()),
        encoders=tuple(record["encoders"]),
        duration=format_duration(sum(stage["seconds"] for stage in record["stages"])),
        flow_run=record.get("flow_run"),
        night=night,
        series=get_run_series(run),
        name=record.get("name"),
    )
