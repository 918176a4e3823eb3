import concurrent.futures
import contextlib
import os
import socket
import time

import dask
import distributed
import psutil
import pytest
from distributed.core import Status

from flows.service.cluster import start_local_cluster
from flows.service.workers import Workers
from fsl.errors import ShotcallerError
from fsl.machine import Machine
from fsl.store.artifacts import Store
from tasks.job import Job
from tests.flows.service.ports import (
    assert_port_requires_certificate,
    assert_port_serves_no_data,
    assert_scheduler_rejects_anonymous_client,
)
from tests.helpers import list_listening_addresses, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
        with start_local_cluster(workers=1, devices=("cpu",)) as local_cluster:
            yield local_cluster


def test_local_cluster_ports_serve_no_data(cluster):
    (nanny,) = cluster.workers.values()
    ports = {address.port for address in list_listening_addresses([psutil.Process(nanny.pid)])}
    ports |= {nanny.port, cluster.scheduler.port, cluster.scheduler.http_server.port}
    assert len(ports) == 5
    for port in ports:
        assert_port_serves_no_data(port)


def test_local_cluster_requires_client_certificate(cluster):
    (nanny,) = cluster.workers.values()
    assert_scheduler_rejects_anonymous_client(cluster.scheduler.port)
    for port in (cluster.scheduler.port, nanny.port, int(nanny.worker_address.rpartition(":")[2])):
        assert_port_requires_certificate(port)


def test_aborted_connection_closes_no_other_connection(cluster):
    context = cluster.security.get_connection_args("client")["ssl_context"]
    (nanny,) = cluster.workers.values()
    ports = (cluster.scheduler.port, int(nanny.worker_address.rpartition(":")[2]))
    with distributed.Client(cluster, set_as_default=False) as client:
        for index, port in enumerate(ports * 10):
            context.wrap_socket(socket.create_connection(("127.0.0.1", port))).close()
            assert client.submit(abs, -index).result(timeout=60) == index


def test_cpu_worker_has_no_visible_gpu(cluster):
    with distributed.Client(cluster, set_as_default=False) as client:
        assert client.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == ""


@contextlib.contextmanager
def start_external_cluster(worker_count, **options):
    """The workers run in this process, so that a test can set their status."""
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"} | options
    with distributed.LocalCluster(
        n_workers=worker_count, threads_per_worker=1, processes=False, memory_limit=0, **options
    ) as external_cluster:
        yield external_cluster


def write_output_when_released(directory, release_file):
    while not release_file.exists():
        time.sleep(0.05)
    (directory / "output").write_text("done")


def make_job(home, name):
    return Job(Store(home), "test", name, [name]).set_writer(write_output_when_released, release_file=home / "release")


def pause_worker(cluster, worker):
    cluster.loop.add_callback(setattr, worker, "status", Status.paused)
    wait_until(lambda: cluster.scheduler.workers[worker.address].status == Status.paused)


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setenv("SHOTCALLER_WORKER_TIMEOUT", "2")
    for module in ("workers", "cluster_monitor"):
        monkeypatch.setattr(f"flows.service.{module}.POLL_INTERVAL_SECONDS", 0.2)


@pytest.mark.parametrize(("fault", "message"), [("disconnect", "has no workers"), ("pause", "is paused")])
def test_job_fails_without_usable_worker(short_timeout, tmp_path, fault, message):
    with (
        start_external_cluster(1) as external,
        Workers(Machine(tmp_path, 1, "cpu", external.scheduler_address)) as workers,
    ):
        if fault == "disconnect":
            external.scale(0)
            wait_until(lambda: not external.scheduler.workers)
        else:
            pause_worker(external, external.workers[0])
        with pytest.raises(ShotcallerError, match=message):
            workers.run_job(make_job(tmp_path, "only"))


def test_running_job_on_paused_worker_does_not_time_out(short_timeout, tmp_path):
    job = make_job(tmp_path, "long")
    with (
        start_external_cluster(1) as external,
        Workers(Machine(tmp_path, 1, "cpu", external.scheduler_address)) as workers,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        future = pool.submit(workers.run_job, job)
        wait_until(lambda: external.workers[0].state.executing)
        pause_worker(external, external.workers[0])
        concurrent.futures.wait([future], timeout=4)
        (tmp_path / "release").touch()
        future.result(timeout=60)
    assert job.is_built


def test_job_queued_on_paused_worker_is_resubmitted(short_timeout, tmp_path):
    jobs = [make_job(tmp_path, name) for name in "abcd"]
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False, "distributed.scheduler.worker-saturation": 9}),
        start_external_cluster(2) as external,
        concurrent.futures.ThreadPoolExecutor() as pool,
        Workers(Machine(tmp_path, 1, "cpu", external.scheduler_address)) as workers,
    ):
        futures = [pool.submit(workers.run_job, job) for job in jobs]
        busy_workers = wait_until(lambda: [worker for worker in external.workers.values() if worker.state.ready])
        pause_worker(external, busy_workers[0])
        (tmp_path / "release").touch()
        concurrent.futures.wait(futures, timeout=60)
        workers.cancel_jobs()
    assert [job.is_built for job in jobs] == [True] * 4


def test_external_cluster_uses_tls_settings(tmp_path):
    security, job = distributed.Security.temporary(), make_job(tmp_path, "tls")
    files = {"ca-file": security.tls_ca_file, "client.cert": security.tls_client_cert}
    files["client.key"] = security.tls_client_key
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "release").touch()
    with (
        start_external_cluster(1, protocol="tls", security=security) as external,
        dask.config.set({f"distributed.comm.tls.{name}": str(tmp_path / name) for name in files}),
        Workers(Machine(tmp_path, 1, "cpu", external.scheduler_address)) as workers,
    ):
        workers.run_job(job)
    assert job.is_built


def test_tls_address_without_certificate_reports_variables(cluster, tmp_path):
    with (
        pytest.raises(ShotcallerError, match="TLS__CA_FILE"),
        Workers(Machine(tmp_path, 1, "cpu", cluster.scheduler_address)),
    ):
        pass
