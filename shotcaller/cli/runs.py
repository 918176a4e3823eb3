"""`shotcaller runs`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from flows.console import print_stderr
from fsl.config.tagger import TAGGER
from fsl.core.progress import format_duration
from fsl.errors import ShotcallerError, format_truncated_list
from shotcaller.cli.options import HomeOption, JsonOption
from shotcaller.cli.output import print_lines, print_table

if TYPE_CHECKING:
    from fsl.runs import Run

# Each of these has a column of its own.
LISTED_SETTINGS = ("encoders", "methods", "evaluation.episodes")
MAX_LISTED_DIFFERENCES = 6


def list_runs_command(*, as_json: JsonOption = False, home: HomeOption) -> None:
    """List the finished runs, with the settings in which they differ, and the studies."""
    from fsl.analysis.settings import find_differing_settings
    from fsl.runs import list_runs
    from fsl.runs.record import is_dataset_only

    runs, rows = [], []
    for run in list_runs(home):
        try:
            rows.append(_format_row(run))
            runs.append(run)
        except ShotcallerError as error:
            print_stderr(str(error))
    differences = find_differing_settings([run.experiment for run in runs])
    if as_json:
        records = [
            {**run.record, "dataset_only": is_dataset_only(run.record), "differing_settings": settings}
            for run, settings in zip(runs, differences, strict=True)
        ]
        print(json.dumps(records))
        return
    if not rows:
        print_stderr(f"There are no runs in {home}. Start one: shotcaller run demo")
        return
    _print_rows([row | {"settings": _format_settings(item)} for row, item in zip(rows, differences, strict=True)])
    if study_rows := _format_study_rows(home):
        print_lines("")
        _print_rows(study_rows)


def _print_rows(rows: list[dict[str, str | None]]) -> None:
    import pandas as pd

    print_table(pd.DataFrame(rows).dropna(axis="columns", how="all"))


def _format_row(run: Run) -> dict[str, str | None]:
    from fsl.runs.record import is_dataset_only

    record, experiment = run.record, run.experiment
    has_results = not is_dataset_only(record)
    return {
        "id": run.id,
        "name": record.get("name"),
        "source": experiment.source.kind + (" (synthetic)" if record["synthetic"] else ""),
        "encoders": (",".join(record["encoders"]) or None) if has_results else "(dataset only)",
        "methods": ",".join(experiment.methods if record["encoders"] else [TAGGER]) if has_results else None,
        "episodes": str(experiment.evaluation.episodes) if has_results else None,
        "time": format_duration(sum(stage["seconds"] for stage in record["stages"])),
    }


def _format_settings(settings: dict[str, object]) -> str | None:
    from fsl.config.study import format_value_text

    assignments = [
        f"{key}={'default' if value is None else format_value_text(value)}"
        for key, value in settings.items()
        if key not in LISTED_SETTINGS
    ]
    return format_truncated_list(assignments, limit=MAX_LISTED_DIFFERENCES) or None


def _format_study_rows(home: Path) -> list[dict[str, str | None]]:
    from fsl.config.study import format_value_text
    from fsl.runs.study import list_studies

    rows: list[dict[str, str | None]] = []
    for study in list_studies(home):
        try:
            record = study.record
        except ShotcallerError as error:
            print_stderr(str(error))
            continue
        sweeps = [f"{key}={','.join(map(format_value_text, values))}" for key, values in record["sweep"].items()]
        rows.append(
            {
                "study": study.id,
                "name": record["name"],
                "runs": f"{len(record['runs'])} of {len(record['members'])}",
                "seeds": str(record["seeds"]),
                "folds": str(record["folds"]),
                "sweep": " ".join(sweeps) or None,
            }
        )
    return rows
