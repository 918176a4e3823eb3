import subprocess
import sys

import pytest

from fsl.config.method_registry import MethodInfo, discover_methods, get_method_info


def test_discover_methods_reads_registration_without_importing(tmp_path, monkeypatch):
    package = tmp_path / "registered_methods"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "helper.py").write_text("LIMIT = 1\n")
    (package / "nearest.py").write_text('raise RuntimeError\nREGISTRATION = {"knn": {"version": 3, "fitted": True}}\n')
    monkeypatch.syspath_prepend(tmp_path)
    assert dict(discover_methods(package.name)) == {"knn": MethodInfo("registered_methods.nearest", 3, fitted=True)}


def test_custom_method_info_names_module():
    assert get_method_info("py:lab.svm").module == "lab.svm"


def test_unknown_method_uses_full_base_model():
    assert get_method_info("future-method").variant == "full"


@pytest.mark.slow
def test_resolving_methods_does_not_import_torch():
    code = """
import sys
from fsl.config.loading import load_experiment
from fsl.config.method_registry import METHODS
from fsl.methods.spec import resolve_method
identities = {resolve_method(name, load_experiment()).identity for name in METHODS}
print(len(identities) == len(METHODS), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "False"]
