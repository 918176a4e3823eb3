import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fsl.encoders.conv4 import Conv4
from fsl.nn import chunk_threads
from fsl.nn.torch_state import seed_global_rng

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(chunk_threads, "CHUNK_VALUE_COUNT", 2**15)


def create_case(seed, frame_count):
    with seed_global_rng(seed):
        network = Conv4()
        for norm in network.blocks[1::4]:
            torch.nn.init.normal_(norm.weight)
            torch.nn.init.normal_(norm.bias)
        return network, 15 * torch.randn(5, 18, frame_count) - 50


def run_backward(network, embed_bands, bands):
    """Return the output, the gradients and the batch norms' statistics, by name."""
    embeddings = embed_bands(bands)
    embeddings.sin().sum().backward()
    gradients = {
        name: torch.zeros_like(value) if value.grad is None else value.grad
        for name, value in network.named_parameters()
    }
    return {"embeddings": embeddings.detach(), **gradients, **dict(network.blocks.named_buffers("buffers"))}


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize(("seed", "frame_count"), [(0, 32), (1, 37)])
def test_blocks_equal_torch_layers(seed, frame_count, is_training):
    network, bands = create_case(seed, frame_count)
    reference = copy.deepcopy(network.train(is_training)).double()
    expected = run_backward(reference, reference.apply_torch_layers, bands.double())
    for name, actual in run_backward(network, network, bands).items():
        assert (actual - expected[name]).double().norm() <= 2e-3 * expected[name].double().norm() + 1e-9, name


def test_gradients_are_independent_of_thread_count(monkeypatch):
    results = []
    for thread_count in (1, 3):
        with ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            monkeypatch.setattr(chunk_threads, "_get_thread_pool", lambda pool=pool: pool)
            network, bands = create_case(0, 37)
            results.append(run_backward(network, network, bands))
    torch.testing.assert_close(*results, rtol=0, atol=0)
