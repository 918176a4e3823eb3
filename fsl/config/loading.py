"""Parsing a preset or a TOML file, with overrides, into a validated experiment."""

import contextlib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path

from pydantic import ValidationError

from fsl.config.annotated import ANNOTATED_MIX
from fsl.config.encoder_registry import resolve_encoder_paths
from fsl.config.errors import format_config_error, format_toml_hint
from fsl.config.method_registry import resolve_method_path
from fsl.config.mix import MIX_PATH_KEYS
from fsl.config.presets import PRESETS
from fsl.config.schema import Experiment
from fsl.config.section import NEW_EXPERIMENT, parse_list
from fsl.config.stored import RECORD_FILE, read_run_settings
from fsl.errors import ShotcallerError, format_suggestion
from fsl.files.text_decoding import read_text
from fsl.machine import get_working_directory
from fsl.paths import parse_local_path

# A parsed TOML table, before validation.
type RawConfig = Mapping[str, object]
PATH_KEYS_BY_SECTION = {"source": ("root", "tables", "audio"), "mix": MIX_PATH_KEYS}


def load_experiment(name: str | Path = "demo", overrides: Sequence[str] = ()) -> Experiment:
    """Load and validate an experiment.

    A relative path is resolved against the file that contains it, or against the working directory in an override.

    Args:
        name: A preset's name, the path of a TOML file, or the directory of a finished run.
        overrides: `KEY=VALUE` strings such as `mix.seed=3`, applied in order.

    Raises:
        ShotcallerError: If the file is unreadable, or a key or value is invalid.
    """
    return build_experiment(apply_overrides(read_config(name), overrides))


def locate_config(name: str | Path) -> Path | None:
    """Return the TOML file or run directory that `name` refers to, or None for a preset."""
    return None if name in PRESETS else get_working_directory() / parse_local_path(name, name="The experiment")


def read_config(name: str | Path) -> RawConfig:
    """Return the unvalidated settings of a preset's name, a TOML file or a run's directory."""
    path = locate_config(name)
    if path is None:
        return {"preset": name}
    return read_run_settings(path) if (path / RECORD_FILE).is_file() else _read_config_file(path)


def apply_overrides(raw_config: RawConfig, overrides: Sequence[str], directory: Path | None = None) -> RawConfig:
    """Return `raw_config` with `overrides`, whose paths are relative to `directory` or to the working directory."""
    for override in split_overrides(overrides):
        resolved_override = _resolve_paths(_parse_override(override), directory or get_working_directory())
        raw_config = _merge_tables(raw_config, resolved_override)
    return raw_config


def build_experiment(raw_config: RawConfig) -> Experiment:
    """Validate `raw_config`, with its preset's settings as the defaults."""
    if "study" in raw_config:
        raise ShotcallerError("This config has a [study] table, so it describes several runs. Use: shotcaller study")
    preset = raw_config.get("preset")
    if preset is not None and str(preset) not in PRESETS:
        raise ShotcallerError(f"There is no preset '{preset}'. {format_suggestion(str(preset), PRESETS)}")
    raw_config = _merge_tables(PRESETS.get(str(preset), {}), raw_config)
    if isinstance(source := raw_config.get("source"), dict) and source.get("kind") == "annotated":
        raw_config = _merge_tables({"mix": ANNOTATED_MIX}, raw_config)
    try:
        return Experiment.model_validate(raw_config, extra="forbid", context=NEW_EXPERIMENT)
    except ValidationError as error:
        raise ShotcallerError(format_config_error(error)) from None


def _read_config_file(path: Path) -> RawConfig:
    if path.is_dir():
        raise ShotcallerError(
            f"{path} is a directory, not a TOML file. To use its audio: shotcaller run folder --set source.root={path}"
        )
    if not path.exists():
        if path.suffix:
            raise ShotcallerError(f"The file {path} does not exist.")
        raise ShotcallerError(f"There is no preset or file '{path.name}'. {format_suggestion(path.name, PRESETS)}")
    text = read_text(path)
    try:
        return _resolve_paths(tomllib.loads(text), path.absolute().parent)
    except tomllib.TOMLDecodeError as error:
        raise ShotcallerError(f"{path} is not valid TOML: {error}.{format_toml_hint(text, str(error))}") from None


def split_overrides(overrides: Sequence[str]) -> Iterator[str]:
    """Yield each `KEY=VALUE` in `overrides`. An item may have one per line, and a TOML value may span lines."""
    for override in overrides:
        lines = re.split(r"\r\n?|\n", override.strip())
        while lines:
            prefixes = ("\n".join(lines[:line_count]) for line_count in range(1, len(lines) + 1))
            # A line that starts no TOML value is a bare string.
            assignment = next((prefix for prefix in prefixes if _has_toml_value(prefix)), lines[0])
            yield assignment
            remaining_lines = lines[assignment.count("\n") + 1 :]
            lines = list(dropwhile(lambda line: not line.strip(), remaining_lines))


def _has_toml_value(override: str) -> bool:
    return _parse_toml_value(override.partition("=")[2]) is not None


def _parse_toml_value(text: str) -> object:
    """Return None, which TOML can't express, if `text` is not a TOML value."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    return None


def _parse_value(text: str) -> object:
    value = _parse_toml_value(text)
    return text if value is None else value


def _parse_override(override: str) -> RawConfig:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key or not text:
        raise ShotcallerError(f"--set takes KEY=VALUE, such as evaluation.episodes=20, not '{override}'.")
    value = _parse_value(text)
    match key.split("."):
        case ["weights", *encoder_parts] if encoder_parts:
            key_path = ["weights", ".".join(encoder_parts)]
            value = value if isinstance(value, str) else text
        case [section, leaf_name] as key_path if leaf_name in PATH_KEYS_BY_SECTION.get(section, ()):
            value = value if isinstance(value, str) else text
        case ["method_options", *method_parts] if method_parts:
            # A module's name may contain dots, so only the last component can be a hyperparameter.
            hyperparameter = [] if isinstance(value, dict) or len(method_parts) == 1 else [method_parts.pop()]
            key_path = ["method_options", ".".join(method_parts).strip("'\""), *hyperparameter]
            if _parse_toml_value(text) is None:
                value = [_parse_value(str(item)) for item in parse_list(text)]
        case key_path:
            pass
    for name in reversed(key_path[1:]):
        value = {name: value}
    return {key_path[0]: value}


def _resolve_paths(raw_config: RawConfig, directory: Path) -> RawConfig:
    """Return a copy of `raw_config` whose relative paths are resolved against `directory`."""

    def resolve_path(value: object, key: str) -> object:
        return (directory / parse_local_path(value, name=key)).resolve() if isinstance(value, str) else value

    def resolve_names(key: str, resolve_name: Callable[[str, Callable[[str], Path]], str]) -> list[object]:
        def resolve_location(text: str) -> Path:
            return (directory / parse_local_path(text, name=key)).resolve()

        names = parse_list(raw_config[key])
        return [resolve_name(name, resolve_location) if isinstance(name, str) else name for name in names]

    resolved_config = dict(raw_config)
    for name, path_keys in PATH_KEYS_BY_SECTION.items():
        if isinstance(section := raw_config.get(name), dict):
            paths = {key: resolve_path(section[key], f"{name}.{key}") for key in path_keys if key in section}
            resolved_config[name] = section | paths
    if isinstance(weights := raw_config.get("weights"), dict):
        resolved_config["weights"] = {name: resolve_path(path, f"weights.{name}") for name, path in weights.items()}
    for key, resolve_name in (("encoders", resolve_encoder_paths), ("methods", resolve_method_path)):
        if key in raw_config:
            resolved_config[key] = resolve_names(key, resolve_name)
    return resolved_config


def _merge_tables(defaults: RawConfig, overrides: RawConfig) -> RawConfig:
    merged = dict(defaults)
    for key, value in overrides.items():
        default = defaults.get(key)
        merged[key] = _merge_tables(default, value) if isinstance(value, dict) and isinstance(default, dict) else value
    return merged
