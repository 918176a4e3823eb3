import pytest
from pydantic import ValidationError

from fsl.config.loading import load_experiment
from fsl.config.schema import Experiment
from fsl.runs.series import compute_series_id


@pytest.fixture
def stored_config():
    return load_experiment("demo").model_dump(mode="json")


def test_stored_config_round_trips(stored_config):
    assert Experiment.model_validate(stored_config) == load_experiment("demo")


def test_stored_config_accepts_unknown_methods(stored_config):
    methods = ("py:uninstalled", "future-method", "predictions:/scores.csv")
    assert Experiment.model_validate(stored_config | {"methods": methods}).methods == methods


def test_stored_config_preserves_unknown_method_options(stored_config):
    stored_config["logistic"] |= {"solver": "future-solver", "future_option": [1, 2]}
    assert Experiment.model_validate(stored_config).model_dump(mode="json")["logistic"] == stored_config["logistic"]


def test_stored_config_moves_unknown_method_section(stored_config):
    experiment = Experiment.model_validate(stored_config | {"methods": ["future"], "future": {"depth": 3}})
    assert experiment.method_options == {"future": {"depth": 3}}


def test_stored_config_rejects_unknown_key_outside_methods(stored_config):
    with pytest.raises(ValidationError, match="evalution"):
        Experiment.model_validate(stored_config | {"evalution": {"episodes": 3}})


@pytest.mark.parametrize(("preset", "expected_prefix"), [("demo", "f97ad61b29"), ("esc50-continual", "c6e03aa124")])
def test_default_method_options_do_not_change_series_id(preset, expected_prefix):
    assert compute_series_id(load_experiment(preset)).startswith(expected_prefix)
