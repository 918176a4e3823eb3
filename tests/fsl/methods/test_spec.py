import pickle
import shutil

import pytest

from fsl.config.loading import load_experiment
from fsl.config.method_registry import METHOD_MODULES_VARIABLE, METHODS
from fsl.errors import ShotcallerError
from fsl.methods.contract import check_method
from fsl.methods.spec import resolve_method
from tests.fsl.methods.examples import COSINE_METHOD, replace_return

DEPENDENT_METHOD = replace_return("return scores * SCALE") + "from my_constants import SCALE\n"


def resolve_custom_method(*overrides, allowed_modules=("my_method",)):
    experiment = load_experiment("demo", ["methods=py:my_method", *overrides])
    return resolve_method("py:my_method", experiment, allowed_modules)


def test_resolve_method_rejects_unlisted_module(write_module):
    write_module(COSINE_METHOD)
    with pytest.raises(ShotcallerError, match=f"{METHOD_MODULES_VARIABLE}=my_method"):
        resolve_custom_method(allowed_modules=())


def test_environment_variable_allows_module(write_module, monkeypatch):
    path = write_module(COSINE_METHOD)
    monkeypatch.setenv(METHOD_MODULES_VARIABLE, "other, my_method")
    assert resolve_custom_method(allowed_modules=()).source.module.location == path


def test_resolve_method_does_not_execute_module(write_module):
    path = write_module("open('executed', 'w').close()")
    resolve_custom_method()
    assert not path.with_name("executed").exists()


def test_resolve_method_reports_syntax_error(write_module):
    write_module("\ndef score_queries(:")
    with pytest.raises(ShotcallerError, match=r"my_method\.py, line 2: SyntaxError"):
        resolve_custom_method()


def test_resolve_method_rejects_unknown_name():
    with pytest.raises(ShotcallerError, match="no method 'future'"):
        resolve_method("future", load_experiment())


def test_spec_survives_pickling(write_module):
    write_module(COSINE_METHOD)
    spec = resolve_custom_method("method_options.py:my_method.threshold=0.9")
    assert pickle.loads(pickle.dumps(spec)) == spec


@pytest.mark.parametrize("edited_module", ["my_method", "my_constants"])
def test_identity_depends_on_source(write_module, edited_module):
    paths = {"my_method": write_module(DEPENDENT_METHOD), "my_constants": write_module("SCALE = 1\n", "my_constants")}
    identity = resolve_custom_method().identity
    paths[edited_module].write_text(paths[edited_module].read_text() + "SCALE = 0.5\n")
    assert resolve_custom_method().identity != identity


def test_identity_is_independent_of_directory(write_module, tmp_path_factory, monkeypatch):
    path = write_module(COSINE_METHOD)
    identity, directory = resolve_custom_method().identity, tmp_path_factory.mktemp("moved")
    shutil.move(path, directory)
    monkeypatch.chdir(directory)
    assert resolve_custom_method().identity == identity


def test_identity_depends_on_method_options(write_module):
    write_module(COSINE_METHOD)
    overridden = resolve_custom_method("method_options.py:my_method.threshold=0.9")
    assert overridden.identity != resolve_custom_method().identity


def test_section_changes_only_its_method_identity():
    default, overridden = load_experiment("demo"), load_experiment("demo", ["calibrated.shrinkage=1"])
    changed = [
        name for name in METHODS if resolve_method(name, default).identity != resolve_method(name, overridden).identity
    ]
    assert changed == ["calibrated"]


def test_load_rejects_source_edited_after_resolution(write_module):
    write_module(COSINE_METHOD)
    spec = resolve_custom_method()
    write_module(replace_return("return 1 - scores"))
    with pytest.raises(ShotcallerError, match="changed or moved during the run"):
        spec.load_method()


def test_edited_dependency_is_imported_again(write_module):
    write_module(DEPENDENT_METHOD)
    for _ in range(2):
        write_module("SCALE = 1\n", "my_constants")
        check_method("my_method")
        write_module("SCALE = 7\n", "my_constants")
        with pytest.raises(ShotcallerError, match="Expected probabilities"):
            check_method("my_method")


def test_load_rejects_options_for_method_without_hyperparameters():
    spec = resolve_method("base", load_experiment("demo", ["methods=base", "method_options.base.scale=2"]))
    with pytest.raises(ShotcallerError, match="base has no hyperparameters"):
        spec.load_method()
