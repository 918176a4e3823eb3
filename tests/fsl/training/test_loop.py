import math

import numpy as np
import pytest
import torch

from fsl.config.training import OptimizationConfig
from fsl.errors import ShotcallerError
from fsl.training.loop import train_module

VALIDATION_LOSSES = (3.0, 1.0, 2.0, 2.0, 0.0)


def train_with_dropout(checkpoint=None, *, interrupt_at=None, validation_losses=None):
    """Return the module, its curve, and its last layer's weights at each validation."""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout(), torch.nn.Linear(4, 1))
    steps, weight_history = iter(range(1_000)), []

    def compute_batch_loss(rng):
        if next(steps) == interrupt_at:
            raise KeyboardInterrupt
        return module(torch.from_numpy(rng.random((8, 4), np.float32))).square().mean()

    def compute_validation_loss():
        weight_history.append(module[2].weight.clone())
        if validation_losses:
            return validation_losses[len(weight_history) - 1]
        return float(module(torch.ones(1, 4)).square())

    config = OptimizationConfig(max_steps=50, validate_every=5, patience=2 if validation_losses else 99)
    curve = train_module(module, compute_batch_loss, compute_validation_loss, config, seed=0, checkpoint=checkpoint)
    return module, curve, weight_history


def test_training_stops_after_validations_without_improvement():
    _, curve, _ = train_with_dropout(validation_losses=VALIDATION_LOSSES)
    assert curve.step.tolist() == [5, 10, 15, 20]


def test_training_restores_best_weights():
    module, _, weight_history = train_with_dropout(validation_losses=VALIDATION_LOSSES)
    assert module[2].weight.equal(weight_history[1])


def test_non_finite_validation_loss_raises():
    with pytest.raises(ShotcallerError, match="validation loss is nan at step 10"):
        train_with_dropout(validation_losses=(1.0, math.nan))


def test_resumed_training_matches_uninterrupted_training(tmp_path):
    expected_module, expected_curve, _ = train_with_dropout()
    with pytest.raises(KeyboardInterrupt):
        train_with_dropout(tmp_path / "checkpoint", interrupt_at=23)
    module, curve, weight_history = train_with_dropout(tmp_path / "checkpoint")
    assert len(weight_history) == 6
    assert curve.equals(expected_curve)
    torch.testing.assert_close(module.state_dict(), expected_module.state_dict(), rtol=0, atol=0)
