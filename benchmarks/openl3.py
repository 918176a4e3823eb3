"""Embed clips with OpenL3 (mel256, 512) in float32, against the `openl3` package at its fastest batch size.

Both use the same weights, clips and single core. The package is installed on first use
into `.venv-openl3`, which needs Python 3.11.
"""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.openl3_random_weights import generate_signals, write_weights
from benchmarks.timing import time_call
from fsl.encoders.base import embed_audio
from fsl.encoders.openl3 import OpenL3
from fsl.errors import ShotcallerError

VIRTUALENV_DIRECTORY = Path(__file__).parents[1] / ".venv-openl3"
PACKAGE = "openl3-0.4.2"
# TensorFlow 2.15, the last release that the package supports, has no build for a later Python.
PACKAGE_PYTHON = "3.11"
REQUIREMENTS = (
    "tensorflow-cpu==2.15.1", "kapre==0.3.6", "librosa==0.10.2.post1", "resampy==0.4.3", "scikit-image==0.24.0",
    "numpy==1.26.4", "setuptools<80", "unearth",
)  # fmt: skip
BATCH_SIZES = (1, 4, 16, 32)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--clips", type=int, default=64)
    parser.add_argument("--weights", type=Path, help="the official file (default: seeded random weights)")


def run_benchmark(options: Namespace) -> dict[str, object]:
    install_package()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rng = np.random.default_rng(0)
    clips = (rng.uniform(0, 1, (options.clips, 3)) @ generate_signals()[:3]).astype(np.float32)
    with tempfile.TemporaryDirectory() as temporary_directory:
        weights = options.weights or write_weights(Path(temporary_directory, "random_weights.h5"))
        expected, seconds = embed_with_package(weights, clips, BATCH_SIZES)
        network = OpenL3().eval()
        network.load_keras(weights)
    embed_audio(network, clips[:2])  # Loads the compiled code.
    product_seconds, embeddings = time_call(lambda: embed_audio(network, clips))
    difference = float(np.abs(embeddings - expected).max())
    return {
        "weights": options.weights.name if options.weights else "seeded random",
        "clips": len(clips),
        "product_seconds_per_clip": product_seconds / len(clips),
        "baseline_seconds_per_clip": dict(zip(BATCH_SIZES, (seconds / len(clips)).round(4).tolist(), strict=True)),
        "largest_difference": difference,
        "agrees": difference < 1e-3,
        "ratio": float(seconds.min() / product_seconds),
    }


def install_package() -> None:
    """Create the package's virtualenv. Its setup script downloads twelve weight files, so it is only unpacked."""
    if (VIRTUALENV_DIRECTORY / PACKAGE).is_dir():
        return
    # uv also finds an interpreter that is behind an inactive version manager's shim.
    find_command = [sys.executable, "-m", "uv", "python", "find", "--system", "--no-project", PACKAGE_PYTHON]
    if not (python := subprocess.run(find_command, capture_output=True, text=True, check=False).stdout.strip()):
        raise ShotcallerError(
            f"The openl3 package needs Python {PACKAGE_PYTHON}, and the `dev` extra to find it. "
            f"Run `make test`, then `.venv/bin/uv python install {PACKAGE_PYTHON}`."
        )
    virtualenv_python = str(VIRTUALENV_DIRECTORY / "bin/python")
    for command in (
        [python, "-m", "venv", str(VIRTUALENV_DIRECTORY)],
        [virtualenv_python, "-m", "pip", "install", "--quiet", "--no-deps", "kapre==0.3.6"],
        [virtualenv_python, "-m", "pip", "install", "--quiet", *(name for name in REQUIREMENTS if "kapre" not in name)],
        [
            virtualenv_python,
            "-m",
            "unearth",
            "--no-binary",
            "--link-only",
            "--download",
            str(VIRTUALENV_DIRECTORY),
            PACKAGE.replace("-", "=="),
        ],
    ):
        subprocess.run(command, check=True, stdout=sys.stderr)
    if not (VIRTUALENV_DIRECTORY / PACKAGE).is_dir():
        shutil.unpack_archive(VIRTUALENV_DIRECTORY / f"{PACKAGE}.tar.gz", VIRTUALENV_DIRECTORY, filter="data")


def embed_with_package(
    weights: Path, clips: NDArray[np.float32], batch_sizes: Sequence[int]
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Embed `clips` of shape (clips, 48000). Return the (clips, 512) embeddings, and the seconds per batch size."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        weights_path = Path(temporary_directory, "weights.h5")
        clips_path = Path(temporary_directory, "clips.npy")
        output_path = Path(temporary_directory, "output.npz")
        content = weights.read_bytes()
        weights_path.write_bytes(gzip.decompress(content) if weights.suffix == ".gz" else content)
        np.save(clips_path, clips)
        script = Path(__file__).with_name("openl3_package.py")
        # -P prevents benchmarks/openl3.py from shadowing the package.
        command = [
            VIRTUALENV_DIRECTORY / "bin/python",
            "-P",
            script,
            weights_path,
            clips_path,
            output_path,
            1,
            *batch_sizes,
        ]
        environment = {"PYTHONPATH": str(VIRTUALENV_DIRECTORY / PACKAGE), "TF_CPP_MIN_LOG_LEVEL": "3"}
        subprocess.run(list(map(str, command)), check=True, env=os.environ | environment, stdout=sys.stderr)
        with np.load(output_path) as result:
            return result["embeddings"], result["seconds"]
