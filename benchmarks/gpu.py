"""Check CUDA against the CPU, and time embedding and training against unoptimized float32 PyTorch.

It needs no network: the weights are random and the clips synthetic, which changes neither check nor time.
The ratio is for embedding with OpenL3, the main cost of a full run.
"""

import copy
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.timing import time_call
from fsl.config.training import OptimizationConfig
from fsl.core.devices import resolve_devices
from fsl.encoders.base import embed_audio
from fsl.encoders.conv4 import Conv4
from fsl.encoders.openl3 import OpenL3
from fsl.encoders.pann import Cnn14
from fsl.encoders.profile import compute_standardized_cosines, profile_encoder
from fsl.encoders.spectrogram import LogMel
from fsl.methods.logistic_solvers import solve_in_batch
from fsl.nn.torch_state import seed_global_rng
from fsl.training.loop import train_module
from fsl.training.model import BaseClassifier

BATCH_SIZE, CLASS_COUNT, CHECKED_CLIP_COUNT = 64, 59, 16


class EmbeddingResult(TypedDict):
    standardised_cosine_to_cpu: float
    precision: str
    clips_per_second: float
    ratio: float


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="cuda", help="`cpu` smoke-tests this benchmark without a GPU")
    parser.add_argument("--clips", type=int, default=2_048)
    parser.add_argument("--steps", type=int, default=300)


def run_benchmark(options: Namespace) -> dict[str, object]:
    device = resolve_devices(options.device)[0]
    with seed_global_rng(0, device):
        return _measure_device(device, options)


def _measure_device(device: str, options: Namespace) -> dict[str, object]:
    encoders = {"openl3": OpenL3(), "pann": Cnn14(LogMel()), "conv4": Conv4()}
    embedding = {name: _measure_embedding(network.eval(), device, options.clips) for name, network in encoders.items()}
    training = {
        "head": _measure_training(BaseClassifier(512, 2_048, CLASS_COUNT), (512,), device, options.steps),
        "conv4": _measure_training(
            nn.Sequential(Conv4(), BaseClassifier(3_072, None, CLASS_COUNT)), (64, 101), device, options.steps
        ),
    }
    logistic = _measure_logistic_difference(device)
    return {
        "device": "cpu" if device == "cpu" else torch.cuda.get_device_name(device),
        "embedding": embedding,
        "training": training,
        "logistic_probability_difference": logistic,
        "agrees": logistic < 0.01
        and all(result["standardised_cosine_to_cpu"] > 0.999 for result in embedding.values())
        and all(result["loss_difference_to_cpu"] < 0.01 for result in training.values()),
        "ratio": embedding["openl3"]["ratio"],
    }


def _generate_clips(count: int, rate: int) -> list[NDArray[np.float32]]:
    rng, time = np.random.default_rng(0), np.arange(rate) / rate
    tones = (
        np.sin(2 * np.pi * rng.uniform(100, 4_000) * time) * np.exp(-rng.uniform(0, 9) * time) for _ in range(count)
    )
    return [(0.1 * tone + rng.normal(0, 10 ** rng.uniform(-3, -1), rate)).astype(np.float32) for tone in tones]


def _time_after_warmup(function: Callable[[], object]) -> float:
    """Return the seconds of a second call. `function` must copy a result to the CPU, which synchronizes the GPU."""
    function()
    return time_call(function)[0]


def _measure_embedding(network: Any, device: str, count: int) -> EmbeddingResult:
    clips = _generate_clips(count, network.rate)
    device_network = copy.deepcopy(network).to(device)
    expected, actual = (
        embed_audio(network, clips[:CHECKED_CLIP_COUNT]),
        embed_audio(device_network, clips[:CHECKED_CLIP_COUNT], device=device),
    )
    precision = profile_encoder(device_network, clips[:128], device=device, precision="auto")["precision"]

    @torch.no_grad()
    def embed_with_baseline() -> Tensor:
        batches = (
            torch.from_numpy(np.stack(clips[start : start + BATCH_SIZE])) for start in range(0, count, BATCH_SIZE)
        )
        return torch.cat([device_network(device_network.prepare(audio.to(device))).cpu() for audio in batches])

    product_seconds = _time_after_warmup(lambda: embed_audio(device_network, clips, device=device, precision=precision))
    return {
        "standardised_cosine_to_cpu": float(compute_standardized_cosines(expected, actual).min()),
        "precision": precision,
        "clips_per_second": count / product_seconds,
        "ratio": _time_after_warmup(embed_with_baseline) / product_seconds,
    }


def _measure_training(model: nn.Module, shape: tuple[int, ...], device: str, steps: int) -> dict[str, float]:
    inputs, targets = torch.randn(BATCH_SIZE, *shape), (torch.rand(BATCH_SIZE, CLASS_COUNT) < 0.05).float()

    def compute_loss(network: nn.Module, target_device: str) -> Tensor:
        return binary_cross_entropy_with_logits(network(inputs.to(target_device)), targets.to(target_device))

    def train_with_product(target_device: str, count: int) -> float:
        network, config = (
            copy.deepcopy(model).to(target_device),
            OptimizationConfig(max_steps=count, validate_every=count),
        )
        return float(
            train_module(
                network, lambda _: compute_loss(network, target_device), lambda: 1.0, config, seed=0
            ).training_loss[0]
        )

    def train_with_baseline() -> float:
        network = copy.deepcopy(model).to(device).train()
        optimizer = torch.optim.Adam(network.parameters(), amsgrad=True)
        for _ in range(steps):
            optimizer.zero_grad()
            (loss := compute_loss(network, device)).backward()
            optimizer.step()
        return loss.item()

    seconds = _time_after_warmup(lambda: train_with_product(device, steps))
    return {
        "loss_difference_to_cpu": abs(train_with_product(device, 3) / train_with_product("cpu", 3) - 1),
        "steps_per_second": steps / seconds,
        "ratio": _time_after_warmup(train_with_baseline) / seconds,
    }


def _measure_logistic_difference(device: str) -> float:
    positives, negatives, queries = (torch.randn(*shape, 2_048).relu() for shape in ((15, 10), (1_000,), (500,)))
    queries = torch.cat([queries, (positives[:, 0] + negatives[:15]) / 2])

    def predict_probabilities(target_device: str) -> Tensor:
        weights, intercepts = solve_in_batch(positives.to(target_device), negatives.to(target_device))
        return (queries.to(target_device) @ weights.T + intercepts).sigmoid().cpu()

    return float((predict_probabilities(device) - predict_probabilities("cpu")).abs().max())
