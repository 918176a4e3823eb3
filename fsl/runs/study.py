"""Finished studies: directories under `HOME/studies`, each with a record of its runs and their pooled summary.

`import shotcaller` and `--help` load this module, so pandas and Pydantic are imported on first use.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from fsl.errors import ShotcallerError, format_suggestion, format_truncated_list
from fsl.files.atomic import create_directory_atomically
from fsl.paths import parse_local_path
from fsl.runs import RECORD_FILE, Run, find_run, list_runs

if TYPE_CHECKING:
    import pandas as pd

STUDY_FORMAT = 1
STUDY_RECORD_FILE = "study.json"
SUMMARY_FILE = "summary.parquet"
CONFIG_FILE = "study.toml"
TABLES_FILE = "tables.tex"
REFERENCES_FILE = "references.bib"

# A swept value, as in the summary's column. A list or a table is text, such as `[5,10]`.
type SweptValue = bool | int | float | str


class StudyMember(TypedDict):
    """One planned run of a study. It has either the id of its `run`, or the `error` that stopped it."""

    # By swept key.
    values: dict[str, SweptValue]
    seed: int
    # From 1. A study without folds has fold 1 alone.
    fold: int
    run: str | None
    error: str | None


class StudyDetails(TypedDict):
    """The record entries that the flow passes to `publish_study`."""

    # The name that the user gave.
    name: str | None
    # The values of each swept key, in the order that the user gave.
    sweep: dict[str, list[SweptValue]]
    seeds: int
    folds: int
    members: list[StudyMember]
    # The warnings of the runs.
    cautions: list[str]
    # The id of the Prefect flow run, if there was one.
    flow_run: str | None


class StudyRecord(StudyDetails):
    """The content of `study.json`."""

    format: int
    id: str
    path: str
    # An ISO 8601 time.
    created: str
    # The ids of the finished runs.
    runs: list[str]


@dataclass(frozen=True)
class Study:
    """A finished study.

    Attributes:
        path: The study's directory.
        home: The home that has the study's runs.
    """

    path: Path
    home: Path

    @property
    def id(self) -> str:
        """The name of the study's directory."""
        return self.path.name

    @cached_property
    def record(self) -> StudyRecord:
        """The content of `study.json`, with the current `id` and `path`."""
        from pydantic import TypeAdapter

        try:
            content = json.loads(self._read_text(STUDY_RECORD_FILE))
            if content["format"] > STUDY_FORMAT:
                raise ShotcallerError(f"The study {self.id} was made by a newer Shotcaller. Upgrade to open it.")
            return TypeAdapter(StudyRecord).validate_python(content | {"id": self.id, "path": str(self.path)})
        except ValueError, TypeError, KeyError:
            raise self._make_damage_error(STUDY_RECORD_FILE) from None

    @property
    def swept_keys(self) -> list[str]:
        """The swept settings. Each is a column of `summary`."""
        return list(self.record["sweep"])

    @property
    def runs(self) -> list[Run]:
        """The finished runs, in the order of `record["members"]`."""
        return [self.get_run(run_id) for run_id in self.record["runs"]]

    @property
    def cautions(self) -> list[str]:
        """Warnings to display with the results: those of the runs, and the number of runs that failed."""
        members = self.record["members"]
        failed_count = sum(member["run"] is None for member in members)
        failure_warning = f"{failed_count} of {len(members)} runs failed, so some rows are absent or pool fewer runs."
        return [*self.record["cautions"], *([failure_warning] if failed_count else [])]

    @property
    def summary(self) -> pd.DataFrame:
        """A run's summary columns, one for each swept key, and `run_count`. Each row pools the seeds and folds."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            return pq.ParquetFile(self.path / SUMMARY_FILE).read().to_pandas()
        except OSError, pa.ArrowException:
            raise self._make_damage_error(SUMMARY_FILE) from None

    @property
    def latex(self) -> str:
        """The LaTeX tables, which need the package booktabs."""
        return self._read_text(TABLES_FILE)

    @property
    def bibtex(self) -> str:
        """BibTeX entries for the papers, data and encoders that the study used."""
        return self._read_text(REFERENCES_FILE)

    @property
    def config_path(self) -> Path:
        """The TOML file that reproduces the study."""
        return self.path / CONFIG_FILE

    def get_run(self, run_id: str) -> Run:
        """Return the run `run_id`, from the home that contains the study's directory or else from `home`."""
        for home in (self.path.parent.parent, self.home):
            if (home / "runs" / run_id).is_dir():
                return Run(home / "runs" / run_id, home)
        raise ShotcallerError(
            f"The run {run_id} of the study {self.id} is not in {self.home}. Copy it there, or pass its home as --home."
        )

    def _read_text(self, file_name: str) -> str:
        try:
            return (self.path / file_name).read_text(encoding="utf-8")
        except OSError, UnicodeDecodeError:
            raise self._make_damage_error(file_name) from None

    def _make_damage_error(self, file_name: str) -> ShotcallerError:
        return ShotcallerError(f"The study {self.id} has a missing or damaged {file_name}. Run the study again.")


def publish_study(
    home: Path, experiment_name: str, details: StudyDetails, summary: pd.DataFrame, texts: Mapping[str, str]
) -> Study:
    """Create a study atomically, with its record.

    Args:
        home: The home in whose `studies` directory the study is created.
        experiment_name: The preset or source kind, for the id.
        details: The record entries that describe the sweep and its runs.
        summary: The pooled summary.
        texts: The content of the other files, by file name.
    """
    from fsl.store.artifacts import write_manifest

    now = datetime.now(UTC)
    directory = home / "studies" / f"{now:%Y%m%d-%H%M%S-%f}-{experiment_name}-study"
    record: StudyRecord = {
        "format": STUDY_FORMAT,
        "id": directory.name,
        "path": str(directory),
        "created": now.isoformat(),
        "runs": list(dict.fromkeys(member["run"] for member in details["members"] if member["run"])),
        **details,
    }
    with create_directory_atomically(directory, fsync=True) as temporary_directory:
        summary.to_parquet(temporary_directory / SUMMARY_FILE, index=False, compression="zstd")
        for file_name, text in {**texts, STUDY_RECORD_FILE: json.dumps(record, indent=2)}.items():
            (temporary_directory / file_name).write_text(text, encoding="utf-8")
        write_manifest(temporary_directory)
    return Study(directory, home)


def list_studies(home: Path) -> list[Study]:
    """Return the studies of `home`, newest first by the time in their ids."""
    directories = [path for path in home.glob("studies/*/") if not path.name.startswith(".")]
    return [Study(directory, home) for directory in sorted(directories, reverse=True)]


def find_study(home: Path, name: str) -> Study:
    """Return one study, or raise a `ShotcallerError` if `name` matches none or several.

    Args:
        home: The home to search.
        name: A study's id, its directory, the name that the user gave, a unique substring of its id, or `latest`.
    """
    if study := _find_exact_study(home, name):
        return study
    studies = {study.id: study for study in list_studies(home)}
    if not studies:
        raise ShotcallerError(f"There are no studies in {home}. Check --home, or start one: shotcaller study --help")
    matches = list(studies)[:1] if name == "latest" else [study_id for study_id in studies if name in study_id]
    if len(matches) > 1:
        raise ShotcallerError(f"'{name}' matches several studies: {format_truncated_list(matches)}. Give more of it.")
    if not matches:
        raise ShotcallerError(f"There is no study '{name}' in {home}. {format_suggestion(name, studies)}")
    return studies[matches[0]]


def find_run_or_study(home: Path, name: str) -> Run | Study:
    """Return what `find_run` or `find_study` finds for `name`. `latest` is whichever was published last.

    A substring that occurs in the ids of both runs and studies selects among the runs.
    """
    if study := _find_exact_study(home, name):
        return study
    studies, run_ids = list_studies(home), [run.id for run in list_runs(home)]
    if name == "latest":
        is_study = bool(studies) and studies[0].id > max(run_ids, default="")
    else:
        is_run = any(name in run_id for run_id in run_ids) or (parse_local_path(name) / RECORD_FILE).is_file()
        is_study = not is_run and any(name in study.id for study in studies)
    return find_study(home, name) if is_study else find_run(home, name)


def _find_exact_study(home: Path, name: str) -> Study | None:
    """Return the study whose directory or id is `name`, or the newest that the user gave that name."""
    path = parse_local_path(name, name="The study")
    if (path / STUDY_RECORD_FILE).is_file():
        return Study(path.resolve(), home)
    for study in list_studies(home):
        try:
            if name == study.id or name == study.record["name"]:
                return study
        except ShotcallerError:
            continue
    return None
