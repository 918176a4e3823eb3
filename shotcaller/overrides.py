"""Converting the Python API's overrides and sweeps to the strings of `--set` and `--sweep`, which one parser reads."""

import os
from collections.abc import Iterable, Mapping

from fsl.config.toml_format import format_toml_value
from fsl.errors import ShotcallerError


def format_overrides(overrides: Mapping[str, object]) -> tuple[str, ...]:
    """Return `KEY=VALUE` for each dotted key of `overrides`, with the value in TOML syntax.

    A value is a string, path, boolean or number, or an iterable or mapping of values. NumPy values are accepted.
    """
    if not isinstance(overrides, Mapping):
        raise ShotcallerError(f"overrides must be a dict, such as {{'evaluation.episodes': 20}}, not {overrides!r}.")
    return tuple(f"{key}={format_toml_value(value, f'overrides[{key!r}]')}" for key, value in overrides.items())


def format_sweeps(sweep: Mapping[str, Iterable[object]]) -> tuple[str, ...]:
    """Return `KEY=A,B` for each dotted key of `sweep`. Each item is a value that `format_overrides` accepts."""
    if not isinstance(sweep, Mapping):
        raise ShotcallerError(f"sweep must be a dict, such as {{'training.features': [512, 2048]}}, not {sweep!r}.")
    assignments = []
    for key, values in sweep.items():
        if not isinstance(values, Iterable) or isinstance(values, str | bytes | os.PathLike | Mapping):
            raise ShotcallerError(f"sweep[{key!r}] must be a list of values, not {values!r}.")
        assignments.append(f"{key}={','.join(format_toml_value(value, f'sweep[{key!r}]') for value in values)}")
    return tuple(assignments)
