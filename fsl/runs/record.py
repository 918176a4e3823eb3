"""The types of a run's `record.json`, and its parser. Damage raises a `ShotcallerError` wherever the value is read."""

import json
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, NoReturn, NotRequired, TypedDict, cast

from fsl.config.encoder_registry import EncoderProfile
from fsl.errors import ShotcallerError

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails


class SourcesRecord(TypedDict):
    """Counts of the source files or intervals. `root` is relative to the home if the sources are in its store."""

    root: str
    filter: dict[str, int]
    missing_by_class: dict[str, int]
    listed: int
    used: int
    left_out: int
    left_out_reasons: dict[str, int]
    replay: dict[str, dict[str, int]]
    # Releases up to 0.2.0 stored none of these.
    partly_decoded: NotRequired[int]
    grouping: NotRequired[Mapping[str, object] | None]
    notices: NotRequired[list[str]]


class EncoderRecord(EncoderProfile):
    """An encoder's provenance and measured profile."""

    weights_sha256: str | None
    # What `sha256sum` prints for each weights file, by path. Runs of 0.2.0 and earlier lack it.
    weight_files: NotRequired[dict[str, str]]
    # The version of the encoder's code. It is 1 where it is missing.
    version: NotRequired[int]
    pretraining: str | None
    caution: str | None


class ModelRecord(TypedDict):
    """The artifact names (`kind/key`) of a base classifier and of its embedding shards."""

    model: str
    embeddings: list[str]


class TaggerRecord(TypedDict):
    """The hub id of the network that the method `tagger` used, and the hash of its weights."""

    model: str
    weights_sha256: str


class StageRecord(TypedDict):
    """A stage's wall time, its number of `tasks`, and how many of them were `computed` and not cached."""

    name: str
    seconds: float
    cached: bool
    tasks: int
    computed: int


class NightRecord(TypedDict):
    """A nightly run's ISO `date`, its monitored `scores` by name, and a description of each outlier in `flags`."""

    series: NotRequired[str]
    date: str
    scores: dict[str, float]
    earlier_nights: NotRequired[int]
    flags: list[str]
    # Names the cells that the regression gate could not have failed.
    gate_warning: NotRequired[str]


class RunDetails(TypedDict, total=False):
    """The record entries that the pipeline passes to `publish_run`."""

    device: str
    sources: SourcesRecord
    # Class names by `base`, `novel-val` and `novel-test`.
    classes: dict[str, list[str]]
    # Clip counts by split.
    clips: dict[str, int]
    encoders: dict[str, EncoderRecord]
    # Artifact names by split.
    plans: dict[str, str]
    # By encoder name.
    models: dict[str, ModelRecord]
    # Only a run with scores of the method `tagger` has it.
    tagger: TaggerRecord
    stages: list[StageRecord]
    # The name of every artifact that the run used. Release 0.1.0 did not store it.
    artifacts: list[str]
    # The id of the Prefect flow run, if there was one.
    flow_run: str | None
    night: NightRecord
    # The name that the user gave.
    name: str


class RunRecord(RunDetails):
    """The content of `record.json`."""

    format: int
    id: str
    path: str
    # An ISO 8601 time.
    created: str
    synthetic: bool
    # The resolved `Experiment`, as JSON.
    config: dict[str, object]
    # By package name.
    versions: dict[str, str]


class DamagedRecordError(ShotcallerError):
    """A run's `record.json` is missing, or lacks a valid value."""


class _RecordObject(dict[str, object]):
    """A JSON object of a record. Releases store different keys, so an absent key is an error only when it is read."""

    run_id = ""

    def __missing__(self, key: str) -> NoReturn:
        raise make_damage_error(self.run_id, f"the key '{key}' is absent")


def make_damage_error(run_id: str, cause: str) -> DamagedRecordError:
    """Return the error for an unusable record. `cause` is a clause, with no final full stop."""
    return DamagedRecordError(
        f"The run {run_id} has a missing or damaged record.json: {cause}. Restore it, or run its experiment again."
    )


def describe_validation_error(error: ErrorDetails) -> str:
    """Return a clause that names the dotted key of one Pydantic `error`."""
    dotted_key = ".".join(map(str, error["loc"]))
    return f"'{dotted_key}' is absent or invalid"


def parse_record(content: bytes, run_id: str, *, newest_format: int) -> RunRecord:
    """Parse `record.json`, and check its format number and the types of its values. Unknown keys are preserved.

    Args:
        content: The bytes of the file.
        run_id: The id to name in errors.
        newest_format: The highest format number to accept.
    """

    def make_object(pairs: list[tuple[str, object]]) -> _RecordObject:
        json_object = _RecordObject(pairs)
        json_object.run_id = run_id
        return json_object

    try:
        record = cast("RunRecord", json.loads(content, object_pairs_hook=make_object))
        is_newer_format = record["format"] > newest_format
    except ValueError, TypeError:
        raise make_damage_error(run_id, "it is not a JSON object with a format number") from None
    if is_newer_format:
        raise ShotcallerError(
            f"The run {run_id} was made by a newer Shotcaller (format {record['format']}). Upgrade to open it."
        )
    _check_value_types(record, run_id)
    return record


def _check_value_types(record: RunRecord, run_id: str) -> None:
    from pydantic import ValidationError

    try:
        _get_record_adapter().validate_python(record, strict=True)
    except ValidationError as validation_error:
        for error in validation_error.errors():
            # `_RecordObject` reports absent keys. Pruning reads `night` from every run, so that must be complete.
            if error["type"] != "missing" or error["loc"][0] == "night":
                raise make_damage_error(run_id, describe_validation_error(error)) from None


@cache
def _get_record_adapter() -> TypeAdapter[RunRecord]:
    from pydantic import TypeAdapter

    return TypeAdapter(RunRecord)


def format_outlier_warning(flag: str) -> str:
    """Return the warning for `flag`, one of the outlier descriptions of a nightly run."""
    return f"Outlier relative to earlier nights: {flag}."


def is_dataset_only(record: RunRecord) -> bool:
    """Return whether the run stopped after planning its soundscapes, and so has no scores."""
    return not record["encoders"] and "tagger" not in record
