import pytest
from safetensors.torch import load_file

from tasks.evaluate import STATE_FILE
from tests.helpers import SMALLEST_OVERRIDES, make_tiny_overrides, run_pipeline_in_process


@pytest.mark.slow
def test_protonet_trains_own_encoder_beside_frozen_encoder(sounds, tmp_path):
    overrides = [
        "methods=prototype,protonet",
        "mix={unmixed=true, unmixed_seconds=1}",
        "support.conditions=any",
        "training.max_steps=2",
        "protonet={encoder='conv4', max_steps=1, validation_tasks=1}",
        "evaluation={protocols=['fixed'], episodes=1}",
    ]
    run = run_pipeline_in_process(tmp_path, make_tiny_overrides(sounds, *SMALLEST_OVERRIDES, *overrides))
    assert set(run.summary.query("encoder == 'logmel' and classes == 'novel'").method) == {"prototype", "protonet"}
    (state_path,) = tmp_path.glob(f"store/fit/*/{STATE_FILE}")
    assert any(weight.ndim == 4 for weight in load_file(state_path).values())
