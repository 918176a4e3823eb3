import numpy as np
import pytest
import torch

from fsl.config.training import OptimizationConfig
from fsl.encoders.base import embed_audio
from fsl.encoders.logmel import LogMelStatistics
from fsl.nn.torch_state import configure_backends, seed_global_rng
from fsl.training.loop import train_module
from tests.helpers import SMALLEST_OVERRIDES, make_tiny_overrides, run_pipeline_in_process

backends = torch.backends


def run_embedding():
    embed_audio(LogMelStatistics(), [np.ones(16_000, np.float32)])


def run_training():
    module = torch.nn.Linear(2, 1)
    train_module(module, lambda _: module(torch.ones(2)).sum(), lambda: 1.0, OptimizationConfig(max_steps=1), seed=0)


def enable_tf32_by_older_flags():
    torch.set_float32_matmul_precision("medium")
    backends.cudnn.allow_tf32 = True


def enable_tf32_by_newer_flags():
    backends.cuda.matmul.fp32_precision = backends.cudnn.conv.fp32_precision = "tf32"


@pytest.mark.parametrize("enable_tf32", [enable_tf32_by_older_flags, enable_tf32_by_newer_flags])
@pytest.mark.parametrize("run_job", [run_embedding, run_training])
@pytest.mark.slow
def test_job_sets_backend_flags_regardless_of_previous_job(request, enable_tf32, run_job):
    request.addfinalizer(configure_backends)
    enable_tf32()
    backends.cudnn.deterministic, backends.cudnn.benchmark = False, True
    run_job()
    operations = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
    assert [operation.fp32_precision for operation in operations] == ["ieee"] * 3
    assert (backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32) == (False, False)
    assert (backends.cudnn.deterministic, backends.cudnn.benchmark) == (True, False)


def test_scoped_seed_matches_explicit_generator():
    with seed_global_rng(7):
        values = torch.randn(5)
    assert values.equal(torch.randn(5, generator=torch.Generator().manual_seed(7)))


@pytest.mark.slow
def test_run_leaves_global_generator_unchanged(sounds, tmp_path):
    steps = ["training.max_steps=2", "dfsl.max_steps=2", "protonet.max_steps=2", "retrain.steps=2"]
    overrides = make_tiny_overrides(
        sounds, *SMALLEST_OVERRIDES, *steps, "mix.soundscapes.novel_val=8", "methods=dfsl,protonet,retrain"
    )
    state = torch.get_rng_state()
    run_pipeline_in_process(tmp_path, overrides)
    assert torch.get_rng_state().equal(state)
