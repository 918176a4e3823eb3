"""Writing settings in TOML syntax, which the standard library only reads."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real

from fsl.errors import ShotcallerError


def format_toml_value(value: object, key: str) -> str:
    """Return a string, path, boolean or number, or an iterable or mapping of those, as an inline TOML value.

    NumPy values are accepted. `key` names the setting in the error for any other type.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | bytes | os.PathLike):
        return _format_string(os.fsdecode(value))
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Real):
        return repr(int(value) if isinstance(value, Integral) else float(value))
    if isinstance(value, Mapping):
        entries = (f"{_format_key(str(name))} = {format_toml_value(item, key)}" for name, item in value.items())
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, Iterable):
        return f"[{', '.join(format_toml_value(item, key) for item in value)}]"
    raise ShotcallerError(f"{key} contains {value!r}. Use a string, path, boolean, number, list or dict.")


def format_toml_document(settings: Mapping[str, object]) -> str:
    """Return `settings` as a TOML file, with a `[table]` for each mapping. A value of None is omitted."""

    def format_entries(table: Mapping[str, object]) -> list[str]:
        return [
            f"{_format_key(key)} = {format_toml_value(value, key)}" for key, value in table.items() if value is not None
        ]

    lines = format_entries({key: value for key, value in settings.items() if not isinstance(value, Mapping)})
    for name, table in settings.items():
        if isinstance(table, Mapping) and (entries := format_entries(table)):
            lines += ["", f"[{_format_key(name)}]", *entries]
    return "\n".join(lines) + "\n"


def _format_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _format_string(key)


def _format_string(text: str) -> str:
    # A JSON string is a TOML basic string, except that TOML also requires DEL to be escaped.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
