import importlib
import random
import re

import numpy as np
import pytest

from fsl.errors import ShotcallerError
from fsl.methods.contract import check_method
from tests.fsl.methods.examples import COSINE_METHOD, DOCUMENTED_METHOD, MINIMAL_METHOD, replace_return

TORCH_METHOD = """import torch

def score_queries(base, support, support_classes, queries):
    model = torch.nn.Linear(queries.shape[1], support_classes.max() + 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.tensor(support)), torch.tensor(support_classes)).backward()
        optimizer.step()
    return model(torch.tensor(queries)).softmax(dim=1)
"""
VALID_METHODS = {
    "documented": DOCUMENTED_METHOD,
    "minimal": MINIMAL_METHOD,
    "torch": pytest.param(TORCH_METHOD, marks=pytest.mark.slow),
    "list": replace_return("return scores.tolist()"),
    "boolean": replace_return("return scores > 0.85"),
    "global numpy generator": replace_return("return scores * np.random.uniform(0.99, 1, scores.shape)"),
    "global Python generator": replace_return("import random; return scores * random.uniform(0.5, 1)"),
    "modified support": replace_return("support[:] = 0; return scores"),
    "fit_base": replace_return("return scores * base")
    + "HYPERPARAMETERS = {'scale': [0.5, 1]}\ndef fit_base(base, scale):\n    return scale\n",
}


@pytest.mark.parametrize("source", VALID_METHODS.values(), ids=VALID_METHODS)
def test_check_method_accepts_valid_method(write_module, source):
    write_module(source)
    assert check_method("py:my_method") is None


def test_check_method_accepts_imported_module(write_module, monkeypatch):
    monkeypatch.syspath_prepend(write_module(replace_return("return scores.T"), "imported_method").parent)
    with pytest.raises(ShotcallerError, match=r"imported_method\.py, line 6\) returned shape"):
        check_method(importlib.import_module("imported_method"))


def test_documented_method_has_at_most_20_lines():
    assert len(DOCUMENTED_METHOD.splitlines()) <= 20


def test_minimal_method_has_five_code_lines():
    assert len([line for line in MINIMAL_METHOD.splitlines() if line]) == 5


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("return scores.T", r"returned shape \(3, 260\). Expected \(queries, classes\) = \(260, 3\)"),
        ("return scores[:, 0]", r"returned shape \(260,\)"),
        ("return None", "returned NoneType"),
        ("return [scores, scores[0]]", "returned list"),
        ("return scores.astype(complex)", "Expected a numeric array"),
        ("return scores * 0 + 3", "scores from 3 to 3. Expected probabilities"),
        ("return scores * 0 - 1", "scores from -1 to -1. Expected probabilities"),
        ("scores[:2] = np.nan; return scores", "6 non-finite scores"),
        ("scores[0, 0] = np.inf; return scores", "1 non-finite scores"),
        ("return 1 - scores", "area under the ROC curve of 0.00"),
        ("return np.sort(scores, axis=0)", "area under the ROC curve"),
        ("return np.random.default_rng().random(scores.shape)", "not repeatable"),
    ],
)
def test_check_method_rejects_invalid_scores(write_module, statement, message):
    write_module(replace_return(statement))
    with pytest.raises(ShotcallerError, match=message):
        check_method("my_method")


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("queries -= 1", "line 9: ValueError.*read-only"),
        ("base.labels[0] = True", "line 9: ValueError.*read-only"),
        ("queries.setflags(write=True)", "line 9: ValueError.*WRITEABLE"),
        ("import torch; torch.from_numpy(queries).mul_(2)", "modified queries in place"),
        ("import torch; torch.from_numpy(base.embeddings).mul_(2)", "modified base.embeddings in place"),
    ],
)
def test_check_method_rejects_write_to_shared_array(write_module, statement, message):
    write_module(replace_return(f"{statement}; return scores"))
    with pytest.raises(ShotcallerError, match=message):
        check_method("my_method")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "must define the function score_queries"),
        ("def score_queries(support, queries): ...", r"must take \(base, support, support_classes, queries\)"),
        ("def score_queries(a, b, c, d, depth): ...", "missing a required argument: 'depth'"),
        (COSINE_METHOD + "def fit_base(): ...", r"fit_base .* must take \(base\)"),
        (COSINE_METHOD + "HYPERPARAMETERS = {'depth': 1}", "has no parameter 'depth'"),
        (COSINE_METHOD + "HYPERPARAMETERS = ['depth']", "Expected a dict"),
        (COSINE_METHOD + "HYPERPARAMETERS = {'depth': []}", "empty list for 'depth'"),
        (COSINE_METHOD + "HYPERPARAMETERS = {'threshold': [0.5, 1]}", "threshold=1. Expected"),
        (COSINE_METHOD + "INPUT = 'audio'", "INPUT='audio'"),
    ],
)
def test_check_method_rejects_invalid_declaration(write_module, source, message):
    write_module(source)
    with pytest.raises(ShotcallerError, match=message):
        check_method("my_method")


@pytest.mark.parametrize(
    ("source", "line_number", "error_type"),
    [
        ("\nimport no_such_package", 2, "ModuleNotFoundError"),
        ("\n\ndef score_queries(:", 3, "SyntaxError"),
        (replace_return("return np.linalg.inv(scores)"), 9, "LinAlgError"),
        (replace_return("raise SystemExit"), 9, "SystemExit"),
        (COSINE_METHOD + "def fit_base(base):\n    return base.missing", 11, "AttributeError"),
    ],
)
def test_exception_reports_user_source_location(write_module, source, line_number, error_type):
    path = write_module(source)
    with pytest.raises(ShotcallerError, match=re.escape(f"at {path}, line {line_number}: {error_type}")):
        check_method("my_method")


def test_check_method_restores_global_generators(write_module):
    write_module(replace_return("import random; return scores * random.uniform(0.5, 1) * np.random.uniform(0.5, 1)"))
    python_state, numpy_state = random.getstate(), repr(np.random.get_bit_generator().state)
    check_method("my_method")
    assert (random.getstate(), repr(np.random.get_bit_generator().state)) == (python_state, numpy_state)
