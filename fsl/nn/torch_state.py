"""The process-wide torch state that results depend on: backend flags and the global random number generators."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def configure_backends() -> None:
    """Select IEEE float32 arithmetic (no TF32) and deterministic cuDNN algorithms.

    Every job calls this first, because cuDNN defaults to TF32 and a user's module can change the flags. They are
    not restored afterwards: jobs in other threads of the process rely on the same values.
    """
    backends = torch.backends
    # torch has two sets of precision flags, and raises on reading the older set if they disagree.
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for backend, operation in itertools.product((backends.cudnn, backends.mkldnn), ("conv", "rnn")):
        getattr(backend, operation).fp32_precision = "ieee"
    backends.cudnn.deterministic = True
    backends.cudnn.benchmark = False


@contextmanager
def seed_global_rng(seed: int, device: str | torch.device = "cpu") -> Iterator[None]:
    """Seed the global generators of the CPU and of `device` within the block, then restore their state.

    This is for layer initialisation and dropout, which accept no `torch.Generator`.
    """
    cuda_devices = [torch.device(device)] if torch.device(device).type == "cuda" else []
    with torch.random.fork_rng(cuda_devices, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for cuda_device in cuda_devices:
            with torch.cuda.device(cuda_device):
                torch.cuda.manual_seed(seed)
        yield
