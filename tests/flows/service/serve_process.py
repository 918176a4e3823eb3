"""Running `shotcaller serve` in a test, and calling its Prefect API."""

import contextlib
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests
from requests.adapters import HTTPAdapter, Retry

from flows.service.subprocesses import find_free_port
from tests.helpers import EXECUTABLE_PATH, wait_until

# Prefect responds with 503 while SQLite is locked, and expects the client to retry.
RETRY_POLICY = Retry(total=8, status_forcelist=[503], allowed_methods=None, backoff_factor=0.25)
FINAL_STATE_FILTER = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
FLOW_RUN_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class ServeProcess:
    process: subprocess.Popen
    home: Path
    token: str
    dashboard_login_url: str
    prefect_login_url: str
    api_url: str

    @property
    def dashboard_url(self):
        return self.dashboard_login_url.partition("/?")[0]

    @property
    def prefect_url(self):
        return self.api_url.removesuffix("/api")

    @property
    def credentials(self):
        return ("shotcaller", self.token)

    def list_processes(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def call_api(self, path, body=None):
        """POST `body` to `path`, and return the decoded response. An error status raises, after retries for 503."""
        with requests.Session() as session:
            session.mount("http://", HTTPAdapter(max_retries=RETRY_POLICY))
            response = session.post(self.api_url + path, json=body or {}, auth=self.credentials, timeout=90)
        response.raise_for_status()
        return response.json()

    def get_deployment(self, name):
        (deployment,) = self.call_api("/deployments/filter", {"deployments": {"name": {"any_": [name]}}})
        return deployment

    def create_flow_run(self, deployment_name, name, *, scheduled_time=None, **parameters):
        """Create a flow run, and return its id."""
        state = {
            "type": "SCHEDULED",
            "state_details": {"scheduled_time": scheduled_time and scheduled_time.isoformat()},
        }
        # The idempotency key prevents a retry from creating a second flow run.
        body = {"name": name, "idempotency_key": name, "parameters": parameters, "state": state}
        return self.call_api(f"/deployments/{self.get_deployment(deployment_name)['id']}/create_flow_run", body)["id"]

    def wait_for_flow_run(self, **expected_fields):
        """Wait until a flow run that has `expected_fields` is in a final state, and return it."""

        def find_flow_run():
            flow_runs = self.call_api("/flow_runs/filter", {"flow_runs": FINAL_STATE_FILTER})
            return next((flow_run for flow_run in flow_runs if expected_fields.items() <= flow_run.items()), None)

        return wait_until(find_flow_run, FLOW_RUN_TIMEOUT_SECONDS, 0.5)


@contextlib.contextmanager
def start_serve(home, *options, program=(EXECUTABLE_PATH,), env=None, cwd=None):
    """Run `program serve` for the duration of the block. A relative `home` is relative to `cwd`."""
    port_options = ["--port", str(find_free_port()), "--prefect-port", str(find_free_port())]
    command = [*program, "serve", "--home", home, "--workers", "1", *port_options, *options]
    absolute_home = Path(cwd or "", home).absolute()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, cwd=cwd) as process:
        try:
            urls = [re.search(r"http\S+", process.stdout.readline())[0] for _ in range(3)]
            yield ServeProcess(process, absolute_home, (absolute_home / "token").read_text().strip(), *urls)
        finally:
            process.terminate()
