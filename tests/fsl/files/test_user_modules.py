"""Locating, importing and reporting errors of user modules."""

import importlib
import os
import sys

import pytest

from fsl.errors import ShotcallerError
from fsl.files.user_modules import check_module_allowed, find_user_module, import_user_module, report_user_errors

NAME = "example_user_module"


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOTCALLER_WORKING_FOLDER", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr("fsl.files.user_modules._imported_digests", {})
    monkeypatch.setattr("fsl.files.user_modules._appended_roots", [])
    yield
    for name in [name for name in sys.modules if name.startswith(NAME)]:
        del sys.modules[name]


def write_module(directory, source, name=NAME):
    path = directory / f"{name}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    return path


def import_module(name=NAME):
    module = find_user_module(name)
    with report_user_errors(f"py:{name}", module):
        return import_user_module(module)


def test_unlisted_module_is_rejected(monkeypatch):
    monkeypatch.setenv("EXAMPLE_MODULES", "first, second")
    with pytest.raises(ShotcallerError, match="EXAMPLE_MODULES=third"):
        check_module_allowed("third", prefix="py", variable="EXAMPLE_MODULES", allowed_modules=["fourth"])


@pytest.mark.parametrize("name", ["second", "fourth"])
def test_allowlist_is_union_of_variable_with_argument(monkeypatch, name):
    monkeypatch.setenv("EXAMPLE_MODULES", "first, second")
    assert check_module_allowed(name, prefix="py", variable="EXAMPLE_MODULES", allowed_modules=["fourth"]) is None


def test_lookup_lists_package_sources_without_executing_them(tmp_path):
    paths = [write_module(tmp_path / NAME, "raise RuntimeError", name) for name in ("__init__", "model")]
    assert find_user_module(f"{NAME}.model").list_source_files() == paths


def test_missing_module_error_names_working_directory(tmp_path):
    with pytest.raises(ShotcallerError, match=f"no module '{NAME}' in the working directory {tmp_path}"):
        find_user_module(NAME)


def test_unchanged_module_is_imported_once(tmp_path):
    write_module(tmp_path, "VALUE = 1")
    assert import_module() is import_module()


def test_edit_within_same_second_is_imported(tmp_path):
    path = write_module(tmp_path, "VALUE = 1")
    second_ns = path.stat().st_mtime_ns // 10**9 * 10**9
    assert import_module().VALUE == 1
    write_module(tmp_path, "VALUE = 2")
    os.utime(path, ns=(second_ns, second_ns + 10**9 - 1))
    assert import_module().VALUE == 2


def test_edit_after_import_by_caller_is_imported(tmp_path, monkeypatch):
    write_module(tmp_path, "VALUE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(NAME)
    write_module(tmp_path, "VALUE = 20")
    assert import_module().VALUE == 20


def test_same_name_resolves_in_current_working_directory(tmp_path, monkeypatch):
    write_module(tmp_path, "VALUE = 1")
    write_module(tmp_path / "other", "VALUE = 2")
    assert import_module().VALUE == 1
    monkeypatch.setenv("SHOTCALLER_WORKING_FOLDER", str(tmp_path / "other"))
    assert import_module().VALUE == 2


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import json\ndef parse():\n    json.loads('{')\nparse()", "line 3: JSONDecodeError"),
        ("VALUE = 1\ndef broken(:", "line 2: SyntaxError"),
        ("import sys\nsys.exit(3)", "line 2: SystemExit: 3"),
    ],
)
def test_error_names_deepest_user_frame(tmp_path, source, expected):
    path = write_module(tmp_path, source)
    with pytest.raises(ShotcallerError, match=f"py:{NAME} failed at {path}, {expected}"):
        import_module()


def test_passthrough_exception_is_not_converted(tmp_path):
    write_module(tmp_path, "raise MemoryError")
    module = find_user_module(NAME)
    with pytest.raises(MemoryError), report_user_errors("py:example", module, passthrough=(MemoryError,)):
        import_user_module(module)
