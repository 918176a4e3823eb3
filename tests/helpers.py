"""Builders and assertions that the tests share."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pandas as pd
import psutil
import requests
import soundfile

from flows.pipeline import Pipeline
from fsl.config.loading import load_experiment
from fsl.runs import Run, publish_run
from fsl.store import schemas
from fsl.store.artifacts import Store
from tasks.catalog import make_catalog
from tasks.sources import list_source
from tasks.stage import PipelineContext

EXECUTABLE_PATH = str(Path(sys.executable).with_name("shotcaller"))
REPOSITORY = Path(__file__).parents[1]
TEST_DATA = REPOSITORY / "tests" / "data"
SHARED_DIRECTORY = REPOSITORY.parent / "shared"
TINY_OVERRIDES = [
    "encoders=logmel",
    "mix.recipe=paper",
    "classes={novel_val=2, novel_test=2}",
    "mix.soundscapes={base_train=300, base_val=60, base_test=80, novel_val=300, novel_test=300}",
    "training={features=64, max_steps=400, validate_every=100, learning_rate=0.003}",
    "dfsl={max_steps=40, validate_every=20}",
    "logistic.negatives=[30, 100]",
    "support={sizes=[2, 4], conditions=['mono', 'poly']}",
    "evaluation={episodes=4, validation_episodes=2}",
]

# Overrides for encoders that are slow on a CPU. Apply them after `TINY_OVERRIDES`.
SMALLEST_OVERRIDES = [
    "mix.soundscapes={base_train=20, base_val=4, base_test=4, novel_val=2, novel_test=8}",
    "support={sizes=[1], conditions=['mono']}",
    "evaluation.protocols=paper",
    "methods=prototype",
    "embedding.precision=float32",
]


def make_tiny_overrides(root, *overrides):
    return [f"source.root={root}", *TINY_OVERRIDES, *overrides]


def format_set_options(overrides):
    return [part for override in overrides for part in ("--set", override)]


def build_in_process(stage_name, cached_jobs, missing_jobs):
    for job in missing_jobs:
        job.run()


def run_pipeline_in_process(home, overrides, preset="folder"):
    """Run the pipeline in this process, without the startup time of Prefect and Dask."""
    experiment = load_experiment(preset, overrides)
    return publish_run(home, experiment, *Pipeline(experiment, home, "cpu", build_in_process).run())


def build_test_catalog(home, overrides, preset="folder"):
    experiment = load_experiment(preset, overrides)
    context = PipelineContext(experiment, Store(home), "cpu", lambda stage, jobs: build_in_process(stage, [], jobs))
    catalog = make_catalog(context, list_source(context))
    return catalog.table, schemas.LEFT_OUT.read_rows(catalog.artifact.directory)


def run_cli(*arguments, env=None, cwd=None):
    command = [EXECUTABLE_PATH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, timeout=600, check=False)


def run_command(home, overrides, *options, env=None, preset="folder"):
    result = run_cli("run", preset, "--home", home, "--json", *format_set_options(overrides), *options, env=env)
    assert result.returncode == 0, result.stderr
    return Run(Path(json.loads(result.stdout)["path"]), Path(home))


def get_computed_counts(run):
    return {stage["name"]: stage["computed"] for stage in run.record["stages"] if not stage["cached"]}


def assert_same_results(first_run, second_run):
    for table in (schemas.SUMMARY, schemas.COUNTS, schemas.SUPPORT, schemas.EVENTS):
        pd.testing.assert_frame_equal(first_run.read_table(table), second_run.read_table(table), check_exact=True)


def generate_tone(hertz=440.0, seconds=0.5, rate=16_000, level=0.3):
    return (level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_audio(path, audio, rate=16_000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, rate, **options)
    return path


def encode_audio(path, audio, codec, sample_rate=16_000, container_format=None, options=None, track_count=1):
    """Write mono `audio` with PyAV, for formats that libsndfile can't write."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", format=container_format, container_options=options) as container:
        for stream in [container.add_stream(codec, sample_rate, layout="mono") for _ in range(track_count)]:
            frame = av.AudioFrame.from_ndarray(audio[None].astype(np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = sample_rate, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def write_tones(root, classes=4, files=4):
    for class_index in range(classes):
        for file_index in range(files):
            frequency = 200 + 100 * class_index + 7 * file_index
            write_audio(root / f"class{class_index}" / f"{file_index}.wav", generate_tone(frequency))
    return root


def wait_until(predicate, timeout=600, poll_interval=0.05):
    """Return the first truthy result of `predicate`. Fail after the `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"{predicate} was still false after {timeout} s"
        time.sleep(poll_interval)
    return result


def measure_peak_hertz(audio, rate):
    return np.abs(np.fft.rfft(audio * np.hanning(len(audio)), 2**19)).argmax() * rate / 2**19


def call_prefect_api(env, path, **body):
    auth = tuple(env["PREFECT_API_AUTH_STRING"].split(":")) if "PREFECT_API_AUTH_STRING" in env else None
    return requests.post(env["PREFECT_API_URL"] + path, json=body, auth=auth, timeout=30).json()


def get_last_flow_run(env):
    return call_prefect_api(env, "/flow_runs/filter", sort="START_TIME_DESC", limit=1)[0]


def list_task_runs(env, flow_run_id):
    return call_prefect_api(env, "/task_runs/filter", flow_runs={"id": {"any_": [flow_run_id]}})


def list_listening_addresses(processes):
    addresses = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            connections = process.net_connections()
            addresses |= {connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN}
    return addresses


def assert_processes_exit(processes):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(is_alive, processes)), timeout=40)
