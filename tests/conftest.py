import importlib
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from hypothesis import settings

from benchmarks.audio_fixtures import write_synthetic_sounds
from flows.service.server import NO_TELEMETRY
from fsl.sources.demo import write_demo_sounds
from tests.file_server import FileServer
from tests.helpers import SHARED_DIRECTORY, make_tiny_overrides, run_pipeline_in_process

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
for name in [name for name in os.environ if name.startswith(("PREFECT_", "SHOTCALLER_"))]:
    # SHOTCALLER_TEST_* variables enable optional tests, and do not configure the product.
    if not name.startswith("SHOTCALLER_TEST_"):
        del os.environ[name]
os.environ.update(NO_TELEMETRY)

SERVER_SCRIPT = """
import json, os, sys
from pathlib import Path
from flows.service.server import connect_prefect_server
with connect_prefect_server(Path(sys.argv[1])):
    print(json.dumps(dict(os.environ)), flush=True)
    sys.stdin.read()
"""
SLOW_FIXTURES = {"finished_run", "server_env"}
BROWSER_FIXTURES = {"browser", "page"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark tests by the fixtures that they use, directly or indirectly, before `-m` deselects any."""
    for item in items:
        if BROWSER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.browser)
        if (SLOW_FIXTURES | BROWSER_FIXTURES).intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def sounds(tmp_path_factory):
    """Eight synthetic classes of eight files each. Copy it before changing it."""
    root = tmp_path_factory.mktemp("sounds")
    write_demo_sounds(root)
    for index, directory in enumerate(sorted(root.iterdir())):
        if index % 3 or index > 21:
            shutil.rmtree(directory)
        for path in sorted(directory.glob("*.wav"))[8:]:
            path.unlink()
    return root


@pytest.fixture(scope="session")
def finished_run(sounds, tmp_path_factory):
    """A tiny run of every method under both protocols. Copy its home before changing it."""
    return run_pipeline_in_process(
        tmp_path_factory.mktemp("home"), make_tiny_overrides(sounds, "evaluation.protocols=disjoint,paper")
    )


@pytest.fixture(scope="session")
def server_env(tmp_path_factory):
    """Environment variables that connect a command to a real Prefect server, shared to avoid its startup time."""
    command = [sys.executable, "-c", SERVER_SCRIPT, tmp_path_factory.mktemp("server")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield json.loads(process.stdout.readline())


@pytest.fixture(scope="session")
def reference_data(tmp_path_factory):
    """Real tables and audio, which the project cannot redistribute. Dependent tests are skipped without them."""
    archives = [SHARED_DIRECTORY / "data" / name for name in ("tables.tar.xz", "esc10-44k.tar")]
    if not all(archive.exists() for archive in archives):
        pytest.skip(f"the reference data is not in {SHARED_DIRECTORY}")
    directory = tmp_path_factory.mktemp("reference")
    for archive in archives:
        shutil.unpack_archive(archive, directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def scaper():
    if os.environ.get("CI"):
        return importlib.import_module("scaper")
    return pytest.importorskip("scaper", reason="the scaper extra is not installed; run `make scaper`")


@pytest.fixture(scope="session")
def sox():
    if not (shutil.which("sox") and shutil.which("zip")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("SoX and zip are not both on the PATH")


@pytest.fixture(scope="session")
def sounds_44k(request, tmp_path_factory):
    """Ten classes of four files at 44.1 kHz: real recordings if the reference data is available."""
    if (SHARED_DIRECTORY / "data").is_dir():
        return request.getfixturevalue("reference_data") / "ESC-10-44k"
    root = write_synthetic_sounds(tmp_path_factory.mktemp("sounds") / "synthetic", 44_100)
    for directory in sorted(root.iterdir())[10:]:
        shutil.rmtree(directory)
    return root


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    monkeypatch.setattr("fsl.files.downloads.FIRST_WAIT_SECONDS", 0.01)
    monkeypatch.setattr("fsl.files.downloads.STALL_SECONDS", 0.5)
    with FileServer() as server:
        yield server


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not executable:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1400, "height": 1000})
    context.set_default_timeout(60_000)
    yield context.new_page()
    context.close()
