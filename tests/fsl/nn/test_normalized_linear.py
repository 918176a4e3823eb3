import copy

import pytest
import torch

from fsl.nn.torch_state import seed_global_rng
from fsl.training.model import BaseClassifier


@pytest.mark.parametrize("seed", range(3))
def test_head_training_step_equals_torch_layers(monkeypatch, seed):
    monkeypatch.setattr("fsl.nn.chunk_threads.CHUNK_VALUE_COUNT", 100)
    with seed_global_rng(seed):
        head, inputs = BaseClassifier(13, 30, 2).head, 3 * torch.randn(6, 13) + 1
        for parameter in head.parameters():
            torch.nn.init.normal_(parameter)
    results = []
    for network in (torch.nn.Sequential(*copy.deepcopy(head)), head):
        (features := network(inputs)).sin().sum().backward()
        results.append([features, *(parameter.grad for parameter in network.parameters()), *network.buffers()])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
