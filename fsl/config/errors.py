"""Error messages for invalid configs, each with its cause and a suggested fix."""

import re
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError

from fsl.config.schema import Experiment
from fsl.errors import format_suggestion

MACHINE_OPTIONS = ("home", "workers", "device", "scheduler")


def list_dotted_keys(model: type[BaseModel] = Experiment, prefix: str = "") -> Iterator[str]:
    """Yield every key of `model` that `--set` accepts, tables included, each starting with `prefix`."""
    for name, field in model.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from list_dotted_keys(field.annotation, f"{prefix}{name}.")


def format_toml_hint(text: str, error_message: str) -> str:
    """Return a line that quotes the invalid line of the TOML `text`, and suggests a fix."""
    line_match = re.search(r"line (\d+)", error_message)
    line = text.split("\n")[int(line_match[1]) - 1 if line_match else -1].strip()
    if "\\" in line:
        return f"\nIn `{line}`, put the path in single quotes or use forward slashes."
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return f"\nIn `{line}`, replace the curly quotes with straight ones."
    if "\u00a0" in line:
        return f"\nIn `{line}`, replace the no-break spaces with ordinary ones."
    return f'\nCheck `{line}`. A setting is written key = value, with text in "quotes".' if line else ""


def format_config_error(validation_error: ValidationError) -> str:
    """Describe the most informative error of an `Experiment` validation."""
    # A misspelt key often causes the other errors, so it takes precedence.
    error = min(validation_error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    value = error["input"]
    match error["type"]:
        case "extra_forbidden":
            return f"There is no setting '{key}'. {_suggest_key(key, value)}"
        case "literal_error":
            choices = re.findall("'([^']+)'", error["ctx"]["expected"])
            return f"{key} can't be '{value}'. {format_suggestion(str(value), choices)}"
        case "model_type":
            example_key = next(valid_key for valid_key in list_dotted_keys() if valid_key.startswith(f"{key}."))
            return f"{key} is a table of settings, not {value!r}. Set one of its keys, such as {example_key}."
        case "dict_type" if key.startswith("method_options"):
            return f"{key} should be a table, not {value!r}. Set method_options.METHOD.HYPERPARAMETER=VALUE."
        case "value_error":
            message = str(error["ctx"]["error"])
            return f"{key or 'In this experiment,'} {message}{'' if message[-1] in '.?' else '.'}"
    return f"{key} {error['msg'].removeprefix('Input ')}, not {value!r}."


def _suggest_key(key: str, value: object) -> str:
    if key in MACHINE_OPTIONS:
        return f"It is a machine setting: pass --{key}."
    if key.startswith("py:"):
        return f"A custom method's hyperparameters are in 'method_options.{key}'."
    while isinstance(value, dict) and len(value) == 1:
        ((nested_key, value),) = value.items()
        key = f"{key}.{nested_key}"
    # A key below the wrong [table] header still has the correct last component.
    leaf_name = key.rpartition(".")[2]
    matching_keys = [valid_key for valid_key in list_dotted_keys() if valid_key.rpartition(".")[2] == leaf_name]
    if len(matching_keys) == 1:
        return f"Did you mean '{matching_keys[0]}'?"
    return format_suggestion(key, matching_keys or list_dotted_keys())
