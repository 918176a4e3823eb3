import sys

import pytest


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """A function that writes a module to a temporary working directory, and returns its path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    names = set()

    def write_source(source, name="my_method"):
        names.add(name)
        path = tmp_path / f"{name}.py"
        path.write_text(source)
        return path

    yield write_source
    for name in names:
        sys.modules.pop(name, None)
