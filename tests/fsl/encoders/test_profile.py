import numpy as np
import pytest
import torch

from fsl.encoders.profile import profile_encoder
from fsl.errors import ShotcallerError

CLIPS = list(np.random.default_rng(0).standard_normal((8, 16_000), dtype=np.float32))


class FailingEncoder(torch.nn.Module):
    """Applies `fail` to its output when that has the type `failing_dtype`."""

    rate = 16_000

    def __init__(self, fail, failing_dtype=torch.bfloat16):
        super().__init__()
        self.layer, self.fail, self.failing_dtype = torch.nn.Linear(64, 64), fail, failing_dtype

    def prepare(self, audio):
        return audio[:, :64]

    def forward(self, inputs):
        output = self.layer(inputs)
        return self.fail(output) if output.dtype == self.failing_dtype else output


def raise_unsupported(output):
    raise NotImplementedError(f"no kernel for {output.dtype}")


def return_nan(output):
    return output * torch.nan


@pytest.fixture(autouse=True)
def native_bfloat16(monkeypatch):
    monkeypatch.setattr("fsl.encoders.profile.has_bfloat16", lambda device: True)


@pytest.mark.parametrize("fail", [return_nan, torch.Tensor.numpy, raise_unsupported])
def test_failed_bfloat16_trial_selects_float32(fail):
    assert profile_encoder(FailingEncoder(fail), CLIPS, device="cpu", precision="auto")["precision"] == "float32"


@pytest.mark.parametrize(("failing_dtype", "precision"), [(torch.float32, "auto"), (torch.bfloat16, "bfloat16")])
def test_failure_outside_trial_is_raised(failing_dtype, precision):
    with pytest.raises(ShotcallerError):
        profile_encoder(FailingEncoder(return_nan, failing_dtype), CLIPS, device="cpu", precision=precision)
