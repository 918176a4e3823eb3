import pytest
import torch

from fsl.core import devices
from fsl.core.devices import probe_device, resolve_devices
from fsl.errors import ShotcallerError


@pytest.fixture
def two_listed_gpus(monkeypatch):
    """The driver lists two GPUs, on which no computation can run."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    devices._select_working_devices.cache_clear()
    yield
    devices._select_working_devices.cache_clear()


@pytest.fixture
def probed_devices(two_listed_gpus, monkeypatch):
    """Only the second GPU passes the probe. Returns the list of devices probed so far."""
    probed = []

    def record_probe(device):
        probed.append(device)
        return "no kernel image is available" if device == "cuda:0" else None

    monkeypatch.setattr(devices, "probe_device", record_probe)
    return probed


@pytest.mark.slow
def test_probe_passes_on_working_device():
    assert probe_device("cpu") is None


@pytest.mark.slow
def test_auto_selects_cpu_when_listed_gpus_cannot_compute(two_listed_gpus, caplog):
    assert resolve_devices("auto") == ("cpu",)
    assert "cuda:1 failed a test computation" in caplog.text


def test_auto_keeps_working_gpus(probed_devices):
    assert resolve_devices("auto") == ("cuda:1",)


def test_requested_gpu_failure_names_cause(probed_devices):
    with pytest.raises(ShotcallerError, match=r"(?s)cuda:0.*no kernel image.*--device cpu"):
        resolve_devices("cuda:0")


def test_only_requested_gpu_is_probed_once(probed_devices):
    for _ in range(2):
        resolve_devices("cuda:1")
    assert probed_devices == ["cuda:1"]


@pytest.mark.parametrize(
    ("script", "timeout", "cause"),
    [("import os; os._exit(3)", 60, "status 3"), ("import time; time.sleep(60)", 0.1, "no response")],
)
def test_probe_reports_crash_or_timeout(monkeypatch, script, timeout, cause):
    monkeypatch.setattr(devices, "PROBE_SCRIPT", script)
    monkeypatch.setattr(devices, "PROBE_TIMEOUT_SECONDS", timeout)
    assert cause in probe_device("cuda:0")
