"""The encoders that are trained end to end."""

import pytest

from fsl.config.encoder_registry import get_encoder_info
from fsl.encoders.spec import EncoderSpec, build_encoder
from fsl.training import loop
from tests.helpers import (
    SMALLEST_OVERRIDES,
    assert_same_results,
    get_computed_counts,
    make_tiny_overrides,
    run_command,
    run_pipeline_in_process,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "dimension_count", "expected"), [("conv4", 3_072, 440e3), ("pann", 2_048, 80e6)])
def test_parameter_count_matches_paper(name, dimension_count, expected):
    encoder = build_encoder(EncoderSpec(name, get_encoder_info(name)))
    parameter_count = sum(parameter.numel() for parameter in encoder.parameters())
    assert parameter_count + 59 * dimension_count == pytest.approx(expected, rel=0.01)


@pytest.fixture(scope="module")
def large_encoder_run(sounds, server_env, tmp_path_factory):
    training = "training={batch_size=4, max_steps=30, validate_every=10, validation_clips=8, learning_rate=0.001}"
    overrides = make_tiny_overrides(sounds, *SMALLEST_OVERRIDES, "encoders=pann,openl3-scratch", training)
    return run_command(tmp_path_factory.mktemp("home"), overrides, "--workers", 2, env=server_env, preset="folder")


def test_large_encoder_training_loss_decreases(large_encoder_run):
    curves = large_encoder_run.curves.groupby("encoder").training_loss
    assert curves.size().to_dict() == {"openl3-scratch": 3, "pann": 3}
    assert (curves.last() < curves.first()).all()


def test_record_has_trained_encoder_dimensions(large_encoder_run):
    assert [encoder["dimensions"] for encoder in large_encoder_run.record["encoders"].values()] == [2_048, 512]


def test_resumed_encoder_training_matches_uninterrupted_run(sounds, tmp_path, monkeypatch):
    monkeypatch.setattr("fsl.store.sharded_array.IN_MEMORY_BYTES", 0)
    training = "training={batch_size=8, max_steps=30, validate_every=10}"
    overrides = make_tiny_overrides(sounds, *SMALLEST_OVERRIDES, "encoders=conv4", training)
    expected, progress_messages = run_pipeline_in_process(tmp_path / "uninterrupted", overrides), []

    def interrupt_at_step_25(message):
        progress_messages.append(message)
        if len(progress_messages) == 25:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "report_progress", interrupt_at_step_25)
    with pytest.raises(KeyboardInterrupt):
        run_pipeline_in_process(tmp_path / "interrupted", overrides)
    resumed = run_pipeline_in_process(tmp_path / "interrupted", overrides)
    assert len(progress_messages) == 25 + 10
    assert next(iter(get_computed_counts(resumed))) == "train encoders"
    assert_same_results(resumed, expected)
    assert resumed.curves.equals(expected.curves)
    actual_hash, expected_hash = (run.record["encoders"]["conv4"]["weights_sha256"] for run in (resumed, expected))
    assert actual_hash == expected_hash
