"""Training steps per second of conv4 on a CPU, beside release 0.2.0's layers and single thread."""

import argparse
import copy
import os
import statistics
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.timing import time_call
from fsl.encoders.conv4 import Conv4
from fsl.nn.torch_state import seed_global_rng
from fsl.training.model import BaseClassifier

CLASS_COUNT, DIMENSION_COUNT = 30, 3_072
INPUT_SHAPE = (64, 101)
LOSS_TOLERANCE = 1e-3


class PlainConv4(Conv4):
    """Conv4 as 0.2.0 ran it: torch's own layers, channels-last."""

    def forward(self, bands: Tensor) -> Tensor:
        return self.apply_torch_layers(bands)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=30, help="timed steps of each implementation")
    parser.add_argument("--batch-size", type=int, default=64)


def run_step(model: nn.Module, optimizer: torch.optim.Optimizer, bands: Tensor, targets: Tensor) -> float:
    optimizer.zero_grad()
    loss = binary_cross_entropy_with_logits(model(bands), targets)
    loss.backward()
    optimizer.step()
    return loss.item()


def run_benchmark(options: argparse.Namespace) -> dict[str, object]:
    with seed_global_rng(0):
        product = nn.Sequential(Conv4(), BaseClassifier(DIMENSION_COUNT, None, CLASS_COUNT))
        baseline = nn.Sequential(PlainConv4(), copy.deepcopy(product[1]))
        bands = 15 * torch.randn(options.batch_size, *INPUT_SHAPE) - 50
        targets = (torch.rand(options.batch_size, CLASS_COUNT) < 0.05).float()
    baseline.load_state_dict(product.state_dict())
    steps = [
        partial(run_step, model, torch.optim.Adam(model.parameters(), amsgrad=True, fused=True), bands, targets)
        for model in (baseline, product)
    ]
    # The first step compiles the kernels. The second loss depends on the first step's gradients.
    baseline_loss, product_loss = ([step(), step()][-1] for step in steps)
    # The implementations alternate, so that a change in the machine's load affects both.
    timings = [[time_call(step)[0] for step in steps] for _ in range(options.steps)]
    baseline_seconds, product_seconds = map(statistics.mean, zip(*timings, strict=True))
    return {
        "cores": os.process_cpu_count(),
        "baseline_steps_per_second": round(1 / baseline_seconds, 2),
        "steps_per_second": round(1 / product_seconds, 2),
        "agrees": abs(product_loss - baseline_loss) < LOSS_TOLERANCE * baseline_loss,
        "ratio": round(baseline_seconds / product_seconds, 2),
    }
