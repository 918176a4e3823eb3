import pytest

from flows.schedule import load_nightly
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError

OVERRIDES = ["evaluation.episodes=7", "methods=prototype", "support.sizes=[\n  1,\n\n  2,\n]", "seed = 3"]


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\n\n  "])
def test_every_line_of_override_is_applied(separator):
    experiment = load_experiment("demo", [separator.join(OVERRIDES) + "\n"])
    assert (experiment.evaluation.episodes, list(experiment.support.sizes), experiment.seed) == (7, [1, 2], 3)
    assert experiment == load_experiment("demo", OVERRIDES)


def test_malformed_second_line_is_rejected():
    with pytest.raises(ShotcallerError, match="not 'episodes'"):
        load_experiment("demo", ["seed=3\nepisodes"])


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("method_options.py:lab.svm.C=0.1", {"C": 0.1}),
        ("method_options.py:lab.svm.C=0.1,10", {"C": [0.1, 10]}),
        ("method_options.py:lab.svm.kernel=rbf,linear", {"kernel": ["rbf", "linear"]}),
        ("method_options.py:lab.svm={C=[1, 2], shrinking=false}", {"C": [1, 2], "shrinking": False}),
    ],
)
def test_method_option_override_accepts_dotted_module_name(override, expected):
    assert load_experiment("demo", ["methods=py:lab.svm", override]).method_options == {"py:lab.svm": expected}


def test_nightly_rejects_mix_seed_on_second_line():
    with pytest.raises(ShotcallerError, match="from its date"):
        load_nightly("demo", ["seed=3\nmix.seed=4"], seed=0)
