"""The source files behind a `py:MODULE` method: its own package, and the local modules that it imports."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

from fsl.errors import ShotcallerError
from fsl.files.hashing import compute_digest, hash_file
from fsl.files.user_modules import UserModule, find_user_module, import_user_module, report_user_errors
from fsl.machine import get_working_directory


@dataclass(frozen=True)
class UserSource:
    """A user module, the modules in the working directory that it imports, and a digest of all their source."""

    module: UserModule
    dependencies: tuple[UserModule, ...]
    digest: str

    @classmethod
    def from_module_name(cls, module_name: str) -> Self:
        """Find and hash the source of `module_name`, without executing it."""
        module = find_user_module(module_name)
        with report_user_errors(f"py:{module_name}", module):
            dependencies = _find_local_dependencies(module)
            return cls(module, dependencies, _hash_modules(module, *dependencies))

    def import_module(self) -> ModuleType:
        """Import the module. Raise `ShotcallerError` if that fails, or if its source no longer matches `digest`."""
        label = f"py:{self.module.name}"
        if not self.module.location.exists() or _hash_modules(self.module, *self.dependencies) != self.digest:
            raise ShotcallerError(
                f"The source of {label}, {self.module.location}, was changed or moved during the run. Start a new run."
            )
        with report_user_errors(label, self.module):
            imported = [dependency for dependency in self.dependencies if dependency.name in sys.modules]
            # An edited dependency is executed again, and its importers would still refer to its old objects.
            if any(sys.modules[dependency.name] is not import_user_module(dependency) for dependency in imported):
                for module in (self.module, *imported):
                    sys.modules.pop(module.top_level_name, None)
            return import_user_module(self.module)


def _hash_modules(*modules: UserModule) -> str:
    return compute_digest(
        [
            (path.relative_to(module.import_root).as_posix(), hash_file(path))
            for module in modules
            for path in module.list_source_files()
            if path.is_file()
        ]
    )


def _find_local_dependencies(module: UserModule) -> tuple[UserModule, ...]:
    """Return the modules in the working directory that `module` imports, directly or indirectly."""
    if module.import_root.resolve() != get_working_directory().resolve():
        return ()
    modules, pending = {module.top_level_name: module}, [module]
    while pending:
        for name in sorted(set(_list_imported_names(pending.pop())) - modules.keys()):
            if location := _find_source_location(module.import_root, name):
                modules[name] = UserModule(name, location)
                pending.append(modules[name])
    return tuple(modules.values())[1:]


def _find_source_location(directory: Path, name: str) -> Path | None:
    for location in (directory / name, directory / f"{name}.py"):
        # An installed package of the same name takes precedence.
        if location.exists() and name not in sys.stdlib_module_names and find_user_module(name).location == location:
            return location
    return None


def _list_imported_names(module: UserModule) -> Iterator[str]:
    """Yield the top-level name of each absolute import in `module`'s source files."""
    for path in module.list_source_files():
        for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
