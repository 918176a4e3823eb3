import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.helpers import REPOSITORY


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The `shotcaller` command of a built wheel, in a virtual environment that shares only the dependencies."""
    directory = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", directory, REPOSITORY], check=True)
    venv.create(directory / "venv", symlinks=True)
    (wheel_path,) = directory.glob("*.whl")
    subprocess.run([*pip, "--python", directory / "venv/bin/python", "install", "--no-deps", wheel_path], check=True)
    (site_packages,) = directory.glob("venv/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "venv/bin/shotcaller"


@pytest.fixture(scope="session")
def installed_env():
    """The environment for `installed`, in which the checkout is not importable."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
