"""A study's settings, and their expansion into one experiment for each combination of values, seed and fold."""

import contextlib
import itertools
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError

from fsl.config.errors import format_config_error
from fsl.config.loading import RawConfig, apply_overrides, build_experiment, locate_config, read_config
from fsl.config.names import validate_name
from fsl.config.schema import Experiment
from fsl.config.section import ConfigSection, NonBooleanInt
from fsl.config.stored import dump_settings
from fsl.config.toml_format import format_toml_document, format_toml_value
from fsl.errors import ShotcallerError, format_suggestion

MAX_RUN_COUNT = 1_000
# These tables have the names of summary columns.
RESERVED_KEYS = {"classes": "classes.novel_test", "support": "support.sizes"}
# A quoted string that starts an item, a bracket, a comma, or a run of other characters.
SWEEP_TOKEN = re.compile(r"""\s*"(?:\\.|[^"\\])*"|\s*'[^']*'|[\[\]{},=]|[^\[\]{},=]+""")


class StudyConfig(ConfigSection):
    """The `[study]` table."""

    name: Annotated[str, AfterValidator(validate_name)] | None = None
    # The values of each dotted key.
    sweep: dict[str, object] = Field(default_factory=dict)
    seeds: NonBooleanInt = Field(default=1, ge=1, le=MAX_RUN_COUNT)
    folds: NonBooleanInt = Field(default=1, ge=1, le=MAX_RUN_COUNT)


@dataclass(frozen=True)
class PlannedRun:
    """One run of a study: its `experiment`, the `values` of the swept keys, and its `seed` and `fold` (from 1)."""

    label: str
    experiment: Experiment
    values: dict[str, bool | int | float | str]
    seed: int
    fold: int


@dataclass(frozen=True)
class StudyPlan:
    """A validated study.

    Attributes:
        config: Its name, and its numbers of seeds and folds.
        sweep: The values of each swept key, as in the summary's column.
        runs: In the order of execution, in which the runs that share a data set are adjacent.
        toml: A config file that reproduces the study, with every default resolved.
    """

    config: StudyConfig
    sweep: dict[str, list[bool | int | float | str]]
    runs: list[PlannedRun]
    toml: str


def load_study(
    experiment: str | Path,
    overrides: Sequence[str] = (),
    sweeps: Sequence[str] = (),
    *,
    seeds: int | None = None,
    folds: int | None = None,
    name: str | None = None,
) -> StudyPlan:
    """Load a study, and validate the experiment of each of its runs.

    Args:
        experiment: A preset's name, a run's directory, or a TOML file, which may have a `[study]` table.
        overrides: `KEY=VALUE` strings. They apply to every run, and replace the file's sweep of that key.
        sweeps: `KEY=A,B` strings. Each replaces the file's sweep of that key.
        seeds: The number of consecutive values of `seed`. None keeps the file's value, as for `folds` and `name`.
        folds: The number of folds over the classes.
        name: A name for the study.
    """
    settings = dict(apply_overrides(read_config(experiment), overrides))
    config = _validate_table(settings.pop("study", {}), {"seeds": seeds, "folds": folds, "name": name})
    config_path = locate_config(experiment)
    overridden_keys = {override.partition("=")[0].strip() for override in overrides}
    sweep = {key: values for key, values in _flatten_sweep(config.sweep).items() if key not in overridden_keys}
    directories: dict[str, Path | None] = dict.fromkeys(sweep, config_path.parent if config_path else None)
    for key, values in _parse_sweeps(sweeps).items():
        sweep[key], directories[key] = values, None
    _check_sweep(sweep, config)
    swept_values = {key: _format_column(key, values) for key, values in sweep.items()}
    resolved_sweep = {key: [_resolve_value(key, value, directories[key]) for value in sweep[key]] for key in sweep}
    runs = _plan_runs(settings, resolved_sweep, swept_values, config)
    stored_table = config.model_dump() | {"sweep": resolved_sweep or None}
    stored_settings = _resolve_settings(settings, runs, config)
    return StudyPlan(config, swept_values, runs, format_toml_document(stored_settings | {"study": stored_table}))


def parse_sweep(assignment: str, *, option: str = "--sweep") -> tuple[str, list[object]]:
    """Parse `KEY=A,B`. Each item is a TOML value, a bare string, or a list of those. `option` is for errors."""
    key, _, text = (part.strip() for part in assignment.partition("="))
    items = _split_items(text)
    if not key or not items:
        raise ShotcallerError(
            f"{option} takes KEY=A,B with balanced brackets, such as support.sizes=5,10, not '{assignment}'."
        )
    return key, [_parse_item(item) for item in items]


def format_swept_value(value: object) -> bool | int | float | str:
    """Return a scalar as it is, and a list or a table as compact text, such as `[a,b]`."""
    match value:
        case bool() | int() | float() | str():
            return value
        case list() | tuple():
            return f"[{','.join(map(format_value_text, value))}]"
        case dict():
            return f"{{{','.join(f'{key}={format_value_text(item)}' for key, item in value.items())}}}"
    return str(value)


def format_value_text(value: object) -> str:
    """Return `value` as a user would type it in a sweep."""
    return str(value).lower() if isinstance(value, bool) else str(format_swept_value(value))


def _split_items(text: str) -> list[str]:
    """Split `text` at the commas outside brackets and quotes. The result is empty if the brackets are unbalanced."""
    items, depth = [""], 0
    for token in SWEEP_TOKEN.findall(text):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [] if depth else [item.strip() for item in items if item.strip()]


def _parse_item(text: str) -> object:
    with contextlib.suppress(tomllib.TOMLDecodeError, ShotcallerError):
        value = tomllib.loads(f"value = {text}")["value"]
        # A date, which is no setting's type, raises here and stays text.
        format_toml_value(value, text)
        return value
    if text.startswith("[") and text.endswith("]"):
        return [_parse_item(item) for item in _split_items(text[1:-1])]
    return text


def _parse_sweeps(sweeps: Sequence[str]) -> dict[str, list[object]]:
    parsed: dict[str, list[object]] = {}
    # A form's text field may have one sweep per line.
    for line in (line for sweep in sweeps for line in sweep.strip().splitlines() or [""]):
        key, values = parse_sweep(line)
        if parsed.setdefault(key, values) is not values:
            raise ShotcallerError(f"{key} is swept twice. Give all of its values at once: --sweep {key}=A,B")
    return parsed


def _validate_table(table: object, options: Mapping[str, object]) -> StudyConfig:
    if not isinstance(table, dict):
        raise ShotcallerError(
            f"study is a table of settings, not {table!r}. Set study.sweep, study.seeds or study.folds."
        )
    for key in table.keys() - StudyConfig.model_fields.keys():
        raise ShotcallerError(
            f"There is no setting 'study.{key}'. {format_suggestion(key, StudyConfig.model_fields)} "
            "An experiment's settings go above [study]."
        )
    try:
        return StudyConfig.model_validate(table | {key: value for key, value in options.items() if value is not None})
    except ValidationError as error:
        raise ShotcallerError(f"study.{format_config_error(error)}") from None


def _flatten_sweep(table: Mapping[str, object], prefix: str = "") -> dict[str, list[object]]:
    """Return the values by dotted key. TOML parses an unquoted dotted key as nested tables."""
    sweep: dict[str, list[object]] = {}
    for name, values in table.items():
        if isinstance(values, dict):
            sweep |= _flatten_sweep(values, f"{prefix}{name}.")
        elif isinstance(values, list) and values:
            sweep[prefix + name] = values
        else:
            raise ShotcallerError(
                f"study.sweep.{prefix}{name} should be a list of values, such as [1, 2], not {values!r}."
            )
    return sweep


def _check_sweep(sweep: Mapping[str, Sequence[object]], config: StudyConfig) -> None:
    for key in sweep:
        if key in RESERVED_KEYS:
            raise ShotcallerError(
                f"The table {key} can't be swept. Sweep one of its keys, such as {RESERVED_KEYS[key]}."
            )
        if (key == "seed" and config.seeds > 1) or (key in ("classes.fold", "classes.folds") and config.folds > 1):
            raise ShotcallerError(f"{key} can't be swept, because --seeds or --folds sets it. Remove one of the two.")
    run_count = math.prod(map(len, sweep.values())) * config.seeds * config.folds
    if run_count > MAX_RUN_COUNT:
        raise ShotcallerError(
            f"This study has {run_count:,} runs, and the limit is {MAX_RUN_COUNT:,}. Use fewer values, seeds or folds."
        )


def _format_column(key: str, values: Sequence[object]) -> list[bool | int | float | str]:
    """Return `values` in one type, as a Parquet column needs: all numbers, all booleans, or else text."""
    types = {type(value) for value in values}
    is_uniform = types <= {int, float} or types == {bool}
    column = [format_swept_value(value) if is_uniform else format_value_text(value) for value in values]
    if duplicates := [value for index, value in enumerate(column) if value in column[:index]]:
        raise ShotcallerError(f"The sweep of {key} has the value {duplicates[0]} twice. Remove one.")
    return column


def _format_override(key: str, value: object) -> str:
    return f"{key}={format_toml_value(value, key)}"


def _resolve_value(key: str, value: object, directory: Path | None) -> object:
    """Return `value` with its relative paths resolved against `directory`, or else the working directory."""
    resolved: object = apply_overrides({}, [_format_override(key, value)], directory)
    depth = 0
    # The result is nested by `key`, some of whose components may have been joined.
    while isinstance(resolved, dict) and depth <= key.count("."):
        ((name, resolved),) = resolved.items()
        depth += name.count(".") + 1
    return resolved


def _plan_runs(
    settings: RawConfig,
    sweep: Mapping[str, Sequence[object]],
    swept_values: Mapping[str, Sequence[bool | int | float | str]],
    config: StudyConfig,
) -> list[PlannedRun]:
    points = []
    for indices in itertools.product(*(range(len(values)) for values in sweep.values())):
        index_by_key = dict(zip(sweep, indices, strict=True))
        values = {key: swept_values[key][index] for key, index in index_by_key.items()}
        label_parts = [f"{key}={format_value_text(value)}" for key, value in values.items()]
        point = apply_overrides(settings, [_format_override(key, sweep[key][i]) for key, i in index_by_key.items()])
        try:
            points.append((point, build_experiment(point).seed, values, label_parts))
        except ShotcallerError as error:
            if not points and not any(key in str(error) for key in sweep):
                raise
            raise ShotcallerError(f"With {', '.join(label_parts)}: {error}") from None
    runs = []
    for seed_offset, fold, (point, first_seed, values, label_parts) in itertools.product(
        range(config.seeds), range(1, config.folds + 1), points
    ):
        seed = first_seed + seed_offset
        fold_overrides = [f"classes.folds={config.folds}", f"classes.fold={fold}"] if config.folds > 1 else []
        experiment = build_experiment(apply_overrides(point, [f"seed={seed}", *fold_overrides]))
        parts = [*label_parts, *[f"seed {seed}"] * (config.seeds > 1), *[f"fold {fold}"] * (config.folds > 1)]
        runs.append(PlannedRun(", ".join(parts) or experiment.name, experiment, values, seed, experiment.classes.fold))
    return runs


def _resolve_settings(settings: RawConfig, runs: Sequence[PlannedRun], config: StudyConfig) -> dict[str, object]:
    """Return `settings` with each default that all `runs` share, so that a later release's defaults don't apply."""
    resolved = _intersect_tables([dump_settings(planned.experiment) for planned in runs])
    if config.folds > 1 and isinstance(classes := resolved["classes"], dict):
        del classes["folds"]
    # The user's settings may pin a section's seed, or be the part of a table that a sweep does not replace.
    for name, value in settings.items():
        section = resolved.setdefault(name, value)
        if isinstance(section, dict) and isinstance(value, dict):
            resolved[name] = section | {key: item for key, item in value.items() if key not in section}
    return resolved


def _intersect_tables(tables: Sequence[Mapping[str, object]], depth: int = 2) -> dict[str, object]:
    """Return the entries that are equal in all of `tables`, looking into nested tables down to `depth` levels."""
    common: dict[str, object] = {}
    for key, value in tables[0].items():
        values = [table.get(key) for table in tables]
        if depth > 1 and isinstance(value, dict):
            common[key] = _intersect_tables([item if isinstance(item, dict) else {} for item in values], depth - 1)
        elif all(item == value for item in values):
            common[key] = value
    return common
