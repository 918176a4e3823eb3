"""The training loop: Adam with AMSGrad, early stopping, and resuming from a checkpoint."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fsl.config.training import OptimizationConfig
from fsl.core.progress import format_duration, report_progress
from fsl.core.seeding import compute_stable_id, create_generator
from fsl.errors import ShotcallerError
from fsl.files.atomic import write_file_atomically
from fsl.nn.torch_state import configure_backends, seed_global_rng

# A smaller relative decrease in validation loss updates the best weights, but does not defer early stopping.
MIN_IMPROVEMENT = 1e-3


class _TrainingState(TypedDict):
    """The loop's progress. Its keys are stored in checkpoints."""

    step: int
    # The number of consecutive validations without improvement.
    stale: int
    best_loss: float
    # The state dict with the lowest validation loss.
    best: dict[str, Tensor]
    curve: list[list[float]]


def train_module(
    module: nn.Module,
    compute_batch_loss: Callable[[np.random.Generator], Tensor],
    compute_validation_loss: Callable[[], float],
    config: OptimizationConfig,
    *,
    seed: int,
    checkpoint: Path | None = None,
) -> pd.DataFrame:
    """Train `module` in place, and leave it in evaluation mode with the weights of its lowest validation loss.

    Args:
        module: The module whose parameters are optimized.
        compute_batch_loss: Draws a batch with the generator that it receives, and returns the scalar loss.
        compute_validation_loss: Called every `config.validate_every` steps, without gradients.
        config: The learning rate and stopping rule.
        seed: Each interval between validations derives its own seed from this, so resuming does not change results.
        checkpoint: A file that is written after each validation, and resumed from if it exists.

    Returns:
        A row for each validation, with `step`, `training_loss` and `validation_loss`.
    """
    configure_backends()
    device = next(module.parameters()).device
    optimizer = torch.optim.Adam(module.parameters(), config.learning_rate, amsgrad=True, fused=True)
    state = _TrainingState(step=0, stale=0, best_loss=math.inf, best={}, curve=[])
    if checkpoint and checkpoint.exists():
        state = _load_checkpoint(checkpoint, module, optimizer)
    start_time, initial_step = time.monotonic(), state["step"]
    while state["step"] < config.max_steps and state["stale"] < config.patience:
        rng = create_generator(seed, "batches", state["step"])
        module.train()
        losses = []
        final_step = min(config.max_steps, state["step"] + (config.patience - state["stale"]) * config.validate_every)
        with seed_global_rng(compute_stable_id(seed, "dropout", state["step"]), device):
            for _ in range(min(config.validate_every, config.max_steps - state["step"])):
                optimizer.zero_grad()
                loss = compute_batch_loss(rng)
                loss.backward()
                optimizer.step()
                losses.append(loss.detach())
                state["step"] += 1
                seconds_per_step = (time.monotonic() - start_time) / (state["step"] - initial_step)
                remaining_time = format_duration((final_step - state["step"]) * seconds_per_step)
                report_progress(f"step {state['step']:,}, {remaining_time} left unless it improves")
        module.eval()
        with torch.no_grad():
            _record_validation(state, module, float(torch.stack(losses).mean()), compute_validation_loss())
        if checkpoint:
            _save_checkpoint(checkpoint, state, module, optimizer)
    module.load_state_dict(state["best"])
    module.eval()
    return pd.DataFrame(state["curve"], columns=["step", "training_loss", "validation_loss"])


def _record_validation(state: _TrainingState, module: nn.Module, training_loss: float, validation_loss: float) -> None:
    if not math.isfinite(validation_loss):
        raise ShotcallerError(
            f"Training diverged: the validation loss is {validation_loss} at step {state['step']}. Lower learning_rate."
        )
    state["curve"].append([state["step"], training_loss, validation_loss])
    has_improved = validation_loss < state["best_loss"] * (1 - MIN_IMPROVEMENT)
    state["stale"] = 0 if has_improved else state["stale"] + 1
    if validation_loss < state["best_loss"]:
        state["best_loss"] = validation_loss
        state["best"] = {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}


def _load_checkpoint(path: Path, module: nn.Module, optimizer: torch.optim.Optimizer) -> _TrainingState:
    content = torch.load(path, weights_only=True, map_location="cpu")
    module.load_state_dict(content.pop("module"))
    optimizer.load_state_dict(content.pop("optimiser"))
    state: _TrainingState = content
    return state


def _save_checkpoint(path: Path, state: _TrainingState, module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    with write_file_atomically(path) as file:
        try:
            torch.save({**state, "module": module.state_dict(), "optimiser": optimizer.state_dict()}, file)
        except RuntimeError as error:
            # torch wraps the OSError of a full disk in a RuntimeError.
            raise error.__context__ or error from None
