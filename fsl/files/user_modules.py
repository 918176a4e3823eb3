"""Locating, importing and running the user modules that `hear:MODULE` encoders and `py:MODULE` methods name."""

import contextlib
import hashlib
import importlib
import importlib.util
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

import psutil

from fsl.errors import ShotcallerError
from fsl.machine import get_working_directory

# These describe this process's `sys.modules` and `sys.path`, so they are process-wide too.
_IMPORT_LOCK = threading.RLock()
_imported_digests: dict[str, str] = {}
_appended_roots: list[str] = []


@dataclass(frozen=True)
class UserModule:
    """A located module: its dotted `name`, and the `location` (file or directory) of its top-level package."""

    name: str
    location: Path

    @property
    def top_level_name(self) -> str:
        return self.name.partition(".")[0]

    @property
    def import_root(self) -> Path:
        """The directory that must be on `sys.path`."""
        return self.location.parent

    def list_source_files(self) -> list[Path]:
        """Return the sorted paths of the top-level package's source files, which belong in a cache key."""
        return sorted(self.location.rglob("*.py")) if self.location.is_dir() else [self.location]


def is_allowlisted(variable: str, name: str) -> bool:
    """Return whether `name` is in the comma-separated list in the environment variable `variable`."""
    return name in (entry.strip() for entry in os.environ.get(variable, "").split(","))


def check_module_allowed(name: str, *, prefix: str, variable: str, allowed_modules: Collection[str] = ()) -> None:
    """Raise unless the module `name` is in `allowed_modules` or in the environment variable `variable`.

    `prefix` is `hear` or `py`, for the error message.
    """
    if name not in allowed_modules and not is_allowlisted(variable, name):
        raise ShotcallerError(
            f"{prefix}:{name} would run that module's code. To allow it on this machine, set {variable}={name}"
        )


def find_user_module(name: str) -> UserModule:
    """Locate the module `name` among the installed packages, then in the working directory, without executing it."""
    top_level_name = name.partition(".")[0]
    working_directory = get_working_directory()
    spec = _find_module_spec(top_level_name, working_directory)
    if spec and spec.submodule_search_locations:
        return UserModule(name, Path(next(iter(spec.submodule_search_locations))).absolute())
    if spec and spec.has_location and spec.origin:
        return UserModule(name, Path(spec.origin).absolute())
    raise ShotcallerError(
        f"There is no module '{top_level_name}' in the working directory {working_directory} or in {sys.prefix}. "
        "Install it, or run from its directory."
    )


def _find_module_spec(top_level_name: str, working_directory: Path) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, but independent of the user modules that this process has imported."""
    importlib.invalidate_caches()
    search_path = [entry for entry in sys.path if entry not in _appended_roots]
    for finder in sys.meta_path:
        if spec := finder.find_spec(top_level_name, search_path if finder is PathFinder else None):
            return spec
    return PathFinder.find_spec(top_level_name, [str(working_directory)])


def import_user_module(module: UserModule) -> ModuleType:
    """Import `module`, executing it again if its source has changed since this process last imported it.

    The module's own exceptions propagate, so call this within `report_user_errors`.
    """
    with _IMPORT_LOCK:
        source_files = module.list_source_files()
        digest = _hash_source_files(source_files)
        if _needs_fresh_import(module, source_files, digest):
            _unload_package(module.top_level_name)
            _remove_stale_bytecode(source_files)
            importlib.invalidate_caches()
            linecache.checkcache()
        _add_import_root(str(module.import_root))
        _imported_digests[module.top_level_name] = digest
        return importlib.import_module(module.name)


def _hash_source_files(source_files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in source_files:
        digest.update(os.fsencode(path) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


def _needs_fresh_import(module: UserModule, source_files: list[Path], digest: str) -> bool:
    if module.top_level_name not in sys.modules:
        return True
    if module.top_level_name in _imported_digests:
        return _imported_digests[module.top_level_name] != digest
    # The caller imported it, for example in a notebook. Importing an unmodified library twice is unsafe.
    process_start_time = psutil.Process().create_time()
    return any(path.stat().st_mtime >= process_start_time for path in source_files)


def _unload_package(top_level_name: str) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] == top_level_name:
            del sys.modules[name]


def _remove_stale_bytecode(source_files: list[Path]) -> None:
    """Python validates bytecode by size and whole seconds, so it misses an edit within the same second."""
    for path in source_files:
        bytecode_path = Path(importlib.util.cache_from_source(path))
        with contextlib.suppress(OSError):
            if bytecode_path.stat().st_mtime_ns <= path.stat().st_mtime_ns:
                bytecode_path.unlink()


def _add_import_root(import_root: str) -> None:
    """Put `import_root` on `sys.path`, after the installed packages and before other user modules' roots."""
    if import_root in sys.path and import_root not in _appended_roots:
        return
    original_entries = [entry for entry in sys.path if entry not in _appended_roots]
    _appended_roots[:] = [import_root, *(root for root in _appended_roots if root != import_root)]
    sys.path[:] = original_entries + _appended_roots


@contextlib.contextmanager
def report_user_errors(
    label: str, module: UserModule, *, passthrough: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Convert an exception in the block to a `ShotcallerError` that names the deepest line of `module`'s code.

    `label` starts the message, for example `hear:my_encoder`. Exceptions of the `passthrough` types propagate.
    """
    try:
        yield
    except passthrough:
        raise
    except (Exception, SystemExit) as error:
        location = _format_error_location(error, module)
        detail = error.msg if isinstance(error, SyntaxError) else str(error)
        raise ShotcallerError(f"{label} failed{location}: {type(error).__name__}: {detail}") from None


def _format_error_location(error: BaseException, module: UserModule) -> str:
    """Return ` at FILE, line N`, or an empty string if no frame is in the user's code."""
    locations = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        locations.append((error.filename, error.lineno))
    for file_name, line_number in reversed(locations):
        path = Path(file_name)
        if path.is_relative_to(module.location) or path.parent == module.import_root:
            return f" at {file_name}, line {line_number}"
    return ""
