"""Finished runs: directories of tables under `HOME/runs`, each with a record of how it was made.

`import shotcaller` and `--help` load this module, so pandas, Pydantic and the renderers are imported on first use.
"""

import json
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fsl.errors import ShotcallerError, format_suggestion, format_truncated_list
from fsl.files.atomic import create_directory_atomically
from fsl.paths import parse_local_path
from fsl.runs.record import (
    RunDetails,
    RunRecord,
    describe_validation_error,
    format_outlier_warning,
    make_damage_error,
    parse_record,
)

if TYPE_CHECKING:
    import pandas as pd

    from fsl.config.schema import Experiment
    from fsl.mixing.render import RendererSpec
    from fsl.store.schemas import Filters, Table

FORMAT = 1
RECORD_FILE = "record.json"
RECORDED_PACKAGES = (
    "shotcaller",
    "torch",
    "numpy",
    "numba",
    "soxr",
    "librosa",
    "transformers",
    "scikit-learn",
)


@dataclass(frozen=True)
class Run:
    """A finished run. Each table property reads its Parquet file, and returns a new DataFrame.

    Attributes:
        path: The run's directory.
        home: The home whose store has the run's artifacts and downloaded sources.
    """

    path: Path
    home: Path

    @property
    def id(self) -> str:
        """The name of the run's directory."""
        return self.path.name

    @cached_property
    def record(self) -> RunRecord:
        """The content of `record.json`, with the current `id` and `path`."""
        try:
            content = (self.path / RECORD_FILE).read_bytes()
        except OSError as error:
            raise make_damage_error(self.id, str(error.strerror).lower()) from None
        record = parse_record(content, self.id, newest_format=FORMAT)
        # The directory may have moved since the record was written.
        record["id"] = self.id
        record["path"] = str(self.path)
        return record

    @cached_property
    def experiment(self) -> Experiment:
        """The resolved config."""
        from pydantic import ValidationError

        from fsl.config.schema import Experiment

        try:
            return Experiment.model_validate(self.record["config"])
        except ValidationError as error:
            raise make_damage_error(self.id, f"in its config, {describe_validation_error(error.errors()[0])}") from None

    @property
    def cautions(self) -> list[str]:
        """Warnings to display with the results: synthetic data, encoder warnings and nightly outliers."""
        record = self.record
        warnings = ["Synthetic sounds: these scores say nothing about real audio."] if record["synthetic"] else []
        warnings += [encoder["caution"] for encoder in record["encoders"].values() if encoder["caution"]]
        if "night" in record:
            warnings += map(format_outlier_warning, record["night"]["flags"])
        return warnings

    @property
    def summary(self) -> pd.DataFrame:
        """Means and 95% intervals. If the file has no `chance_level`, that is derived from `counts`, if readable."""
        from fsl.evaluation.summary import derive_chance_levels
        from fsl.store import schemas

        summary = self.read_table(schemas.SUMMARY)
        if summary.empty or summary.chance_level.notna().any():
            return summary
        try:
            return derive_chance_levels(summary, lambda filters: self.read_table(schemas.COUNTS, filters=filters))
        except ShotcallerError:
            return summary

    @property
    def counts(self) -> pd.DataFrame:
        """Positives, negatives, hits and false alarms by cell, episode, class and stratum."""
        return self._read_named_table("counts")

    @property
    def confusion(self) -> pd.DataFrame:
        """The non-zero entries of each cell's confusion matrix."""
        return self._read_named_table("confusion")

    @property
    def errors(self) -> pd.DataFrame:
        """Each class's worst misses and false alarms, in the first episodes of each cell."""
        return self._read_named_table("errors")

    @property
    def support(self) -> pd.DataFrame:
        """The support clips of each episode and class."""
        return self._read_named_table("support")

    @property
    def halves(self) -> pd.DataFrame:
        """The recordings in the support half of each episode and class."""
        return self._read_named_table("halves")

    @property
    def curves(self) -> pd.DataFrame:
        """Training and validation loss by step."""
        return self._read_named_table("curves")

    @property
    def tuning(self) -> pd.DataFrame:
        """The validation F-measure of each hyperparameter value that was tried."""
        return self._read_named_table("tuning")

    @property
    def catalog(self) -> pd.DataFrame:
        """The source files or intervals that were used."""
        return self._read_named_table("catalog")

    @property
    def left_out(self) -> pd.DataFrame:
        """The source files or intervals that were excluded, with reasons."""
        return self._read_named_table("left_out")

    @property
    def soundscapes(self) -> pd.DataFrame:
        """The soundscapes of the plan."""
        return self._read_named_table("soundscapes")

    @property
    def events(self) -> pd.DataFrame:
        """The events of the plan."""
        return self._read_named_table("events")

    @property
    def clips(self) -> pd.DataFrame:
        """The clips of the plan."""
        return self._read_named_table("clips")

    @property
    def contents(self) -> pd.DataFrame:
        """The events that overlap each clip, and whether each is labelled."""
        return self._read_named_table("contents")

    @property
    def precision_recall(self) -> pd.DataFrame:
        """Each cell's mean precision at 50 recall levels. It is empty in the runs of releases up to 0.2.0."""
        return self._read_optional_table("precision_recall", is_required=False)

    @property
    def sessions(self) -> pd.DataFrame:
        """The summary of each incremental session. It is empty unless `has_sessions`."""
        return self._read_optional_table("sessions", is_required=self.has_sessions)

    @property
    def session_statistics(self) -> pd.DataFrame:
        """The average over sessions and the performance drop, with intervals. It is empty unless `has_sessions`."""
        return self._read_optional_table("session_statistics", is_required=self.has_sessions)

    @property
    def session_classes(self) -> pd.DataFrame:
        """The classes that each session adds. It is empty unless `has_sessions`."""
        return self._read_optional_table("session_classes", is_required=self.has_sessions)

    @property
    def recordings(self) -> pd.DataFrame:
        """The files of an annotated source, including those with no annotation. It is empty for other sources."""
        return self._read_optional_table("recordings", is_required=False)

    @property
    def annotations(self) -> pd.DataFrame:
        """The annotations of an annotated source, with their measured band and SNR. It is empty for other sources."""
        return self._read_optional_table("annotations", is_required=False)

    @property
    def tagger_counts(self) -> pd.DataFrame:
        """The metrics and counts of the method `tagger` by support size, episode and class. It is empty without it."""
        return self._read_optional_table("tagger_counts", is_required="tagger" in self.record)

    @property
    def tagger_support(self) -> pd.DataFrame:
        """The support recordings of the method `tagger`. It is empty without it."""
        return self._read_optional_table("tagger_support", is_required="tagger" in self.record)

    @property
    def tagger_detections(self) -> pd.DataFrame:
        """The scored detections of the method `tagger` in its first episodes. It is empty without it."""
        return self._read_optional_table("tagger_detections", is_required="tagger" in self.record)

    @property
    def has_sessions(self) -> bool:
        """Whether the run evaluated incremental sessions."""
        return bool(self.experiment.evaluation.sessions and self.record["encoders"])

    def read_table(
        self, table: Table, *, columns: list[str] | None = None, filters: Filters | None = None
    ) -> pd.DataFrame:
        """Read `table` as it is stored: only `columns`, and only the rows that match all `filters`, if given."""
        import pyarrow as pa

        try:
            return table.read_rows(self.path, columns=columns, filters=filters)
        except OSError, pa.ArrowException:
            raise ShotcallerError(f"The run {self.id} has a missing or damaged {table.name}.parquet.") from None

    def make_renderer_spec(self, renderer: str | None = None) -> RendererSpec:
        """Return the spec that renders this run's clips. `renderer` overrides the run's `mix.renderer`."""
        from fsl.mixing.render import RendererSpec
        from fsl.sources.decoded_cache import DECODED_CACHE_KIND
        from fsl.store.artifacts import Store

        # Downloaded sources are recorded relative to the home, so that they move with it.
        recorded_root = Path(self.record["sources"]["root"])
        source_root = self.home / recorded_root
        is_outside_home = not self.path.resolve().is_relative_to(self.home.resolve())
        if is_outside_home and not recorded_root.is_absolute() and not source_root.exists():
            raise ShotcallerError(
                f"The sources of the run {self.id} are not in the home {self.home}. Pass the run's own home as --home."
            )
        mix = self.experiment.mix.model_copy(update={"renderer": renderer} if renderer else {})
        cache_directory = Store(self.home).get_artifact_directory(DECODED_CACHE_KIND, "")
        return RendererSpec(self.path, source_root, cache_directory, mix, self.experiment.source.channel)

    def _read_named_table(self, name: str) -> pd.DataFrame:
        from fsl.store.schemas import RUN_TABLES

        return self.read_table(RUN_TABLES[name])

    def _read_optional_table(self, name: str, *, is_required: bool) -> pd.DataFrame:
        from fsl.store.evaluation_schemas import OPTIONAL_RUN_TABLES, create_empty_frame

        table = OPTIONAL_RUN_TABLES[name]
        is_readable = is_required or table.get_path(self.path).exists()
        return self.read_table(table) if is_readable else create_empty_frame(table)


def publish_run(home: Path, experiment: Experiment, results: Path, details: RunDetails) -> Run:
    """Create a run atomically, with its record.

    Args:
        home: The home in whose `runs` directory the run is created.
        experiment: The resolved config.
        results: The directory whose Parquet files are copied.
        details: The record entries that describe the data, models and stages.
    """
    from fsl.store.artifacts import write_manifest

    now = datetime.now(UTC)
    # Microseconds make ids unique and chronological.
    run_directory = home / "runs" / f"{now:%Y%m%d-%H%M%S-%f}-{experiment.name}"
    record: RunRecord = {
        "format": FORMAT,
        "id": run_directory.name,
        "path": str(run_directory),
        "created": now.isoformat(),
        "synthetic": experiment.synthetic,
        "config": experiment.model_dump(mode="json"),
        "versions": _get_installed_versions(),
        **details,
    }
    with create_directory_atomically(run_directory, fsync=True) as temporary_directory:
        for table_path in results.glob("*.parquet"):
            shutil.copyfile(table_path, temporary_directory / table_path.name)
        (temporary_directory / RECORD_FILE).write_text(json.dumps(record, indent=2))
        write_manifest(temporary_directory)
    return Run(run_directory, home)


def _get_installed_versions() -> dict[str, str]:
    import platform
    from importlib import metadata

    versions = {"python": platform.python_version()}
    for name in RECORDED_PACKAGES:
        for distribution in metadata.distributions(name=name):
            versions[distribution.name] = distribution.version
    return versions


def list_runs(home: Path) -> list[Run]:
    """Return the runs of `home`, newest first by the time in their ids."""
    run_directories = [path for path in home.glob("runs/*/") if not path.name.startswith(".")]
    return [Run(directory, home) for directory in sorted(run_directories, reverse=True)]


def _read_name(run: Run) -> object:
    """Return the name that the user gave `run`, or None. The record is not validated, which would be slow."""
    try:
        return json.loads((run.path / RECORD_FILE).read_bytes())["name"]
    except OSError, ValueError, TypeError, KeyError:
        return None


def find_run(home: Path, name: str) -> Run:
    """Return one run, or raise a `ShotcallerError` if `name` matches none or several.

    Args:
        home: The home to search. It becomes `Run.home`, even for a directory that is outside it.
        name: A run's id, a unique substring of its id, its directory, `latest`, or the name that the user gave,
            which selects the newest run of that name.
    """
    runs = {run.id: run for run in list_runs(home)}
    if name in runs:
        return runs[name]
    path = parse_local_path(name, name="The run")
    if (path / RECORD_FILE).is_file():
        return Run(path.resolve(), home)
    if name != "latest" and (named_run := next((run for run in runs.values() if _read_name(run) == name), None)):
        return named_run
    if not runs:
        raise ShotcallerError(f"There are no runs in {home}. Check --home, or start one: shotcaller run demo")
    matches = list(runs)[:1] if name == "latest" else [run_id for run_id in runs if name in run_id]
    if len(matches) > 1:
        raise ShotcallerError(f"'{name}' matches several runs: {format_truncated_list(matches)}. Give more of the id.")
    if not matches:
        raise ShotcallerError(f"There is no run '{name}' in {home}. {format_suggestion(name, runs)}")
    return runs[matches[0]]
