"""Selecting and testing the torch devices."""

import logging
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from fsl.errors import ShotcallerError
from fsl.machine import Machine

# Importing torch from a cold network file system can take minutes.
PROBE_TIMEOUT_SECONDS = 300
# Runs one of torch's own kernels, and one each of cuDNN, cuBLAS and cuFFT. On failure it prints a one-line cause.
PROBE_SCRIPT = """
import sys, torch
try:
    ones = torch.ones(1, 1, 8, 8, device=sys.argv[1])
    torch.fft.rfft(torch.nn.functional.conv2d(ones, ones, padding=4)[0, 0, :8, :8] @ ones[0, 0]).cpu()
except Exception as error:
    print((str(error).strip() or type(error).__name__).splitlines()[0])
    sys.exit(1)
"""


def probe_device(device: str) -> str | None:
    """Run a small computation on `device`. Return why it failed, or None if it succeeded.

    A subprocess runs it, so that a driver crash is contained, and this process keeps no CUDA context, which would
    take GPU memory and lock the worker out of a GPU in exclusive mode.
    """
    command = [sys.executable, "-P", "-c", PROBE_SCRIPT, device]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=PROBE_TIMEOUT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return f"no response within {PROBE_TIMEOUT_SECONDS} s"
    if result.returncode == 0:
        return None
    return result.stdout.strip().rstrip(".") or f"the test process exited with status {result.returncode}"


@cache
def _select_working_devices(devices: tuple[str, ...], *, required: bool) -> tuple[str, ...]:
    """Probe `devices` once per process. If `required`, raise when none works; otherwise log each failure."""
    with ThreadPoolExecutor() as pool:
        failures = dict(zip(devices, pool.map(probe_device, devices), strict=True))
    messages = [f"{device} failed a test computation: {cause}." for device, cause in failures.items() if cause]
    if required and len(messages) == len(devices):
        raise ShotcallerError(f"{messages[0]}\nCheck the NVIDIA driver and the torch build, or use --device cpu.")
    for message in messages:
        logging.getLogger(__name__).warning("%s It is not used.", message)
    return tuple(device for device, cause in failures.items() if not cause)


def resolve_devices(requested: str) -> tuple[str, ...]:
    """Return `("cpu",)`, or the working CUDA devices that `requested` (`auto`, `cuda` or `cuda:N`) selects."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", requested):
        raise ShotcallerError(f"--device takes auto, cpu, cuda or cuda:N, not '{requested}'.")
    # Importing torch takes seconds, which a machine with no NVIDIA driver can skip.
    if requested == "cpu" or (requested == "auto" and not shutil.which("nvidia-smi")):
        return ("cpu",)
    import torch

    visible_devices = tuple(f"cuda:{index}" for index in range(torch.cuda.device_count()))
    selected_devices = tuple(device for device in visible_devices if requested in ("auto", "cuda", device))
    if not selected_devices and requested != "auto":
        availability = f"only {', '.join(visible_devices)}" if visible_devices else "no CUDA device"
        raise ShotcallerError(f"--device {requested} is not available: torch sees {availability}. Use --device auto.")
    return _select_working_devices(selected_devices, required=requested != "auto") or ("cpu",)


def get_local_device_type(machine: Machine) -> str:
    """Return `cpu` or `cuda`. With `machine.scheduler` it is `cpu`, because only the workers use a GPU."""
    return "cpu" if machine.scheduler else resolve_devices(machine.device)[0].partition(":")[0]
