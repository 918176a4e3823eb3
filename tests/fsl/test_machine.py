import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fsl.cgroups import read_memory_limits
from fsl.core.local_storage import get_private_directory
from fsl.machine import get_default_worker_count

GIB = 2**30


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 7 * GIB}),
        ("0::/job/step", {"job/memory.max": 7 * GIB, "job/step/memory.max": "max"}),
        ("4:memory:/docker/id\n1:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": 7 * GIB}),
    ],
)
def test_default_workers_respects_memory_quota(membership, files, tmp_path, monkeypatch):
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr("fsl.machine.read_memory_limits", lambda: read_memory_limits(tmp_path))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=512 * GIB))
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    assert get_default_worker_count() == 2


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="a quota of one core changes nothing on one core")
def test_default_workers_respects_cpu_quota(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda core_count: 1)
    monkeypatch.setattr("fsl.machine.WORKER_MEMORY_BYTES", 1)
    assert get_default_worker_count() == 1


@pytest.mark.slow
def test_numba_caches_when_default_directories_are_read_only(tmp_path):
    # No directory can be created in place of a regular file, even by root.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    (tmp_path / "kernel.py").write_text(
        "import numba, fsl\n@numba.njit(cache=True)\ndef get_one(): return 1\nget_one()"
    )
    env = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": "", "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, tmp_path / "kernel.py"], env=os.environ | env, check=True)
    assert list(tmp_path.glob("shotcaller-*/numba/*/*.nbi"))


def test_private_directory_skips_one_that_others_can_write(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    directory = get_private_directory()
    assert directory.parent == tmp_path
    directory.chmod(0o777)
    assert get_private_directory() != directory
