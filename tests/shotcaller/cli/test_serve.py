"""`shotcaller serve` from a wheel, with its real server, worker and dashboard. No test depends on the order."""

import contextlib
import datetime
import json
import os
import re
import subprocess
import sys
import zoneinfo
from pathlib import Path

import psutil
import pytest
import requests
import yaml
from playwright.sync_api import expect

from dashboard.history import list_all_runs
from fsl.runs import list_runs
from fsl.store.artifacts import Store
from fsl.store.attempts import list_attempts
from tests.flows.service.serve_process import FLOW_RUN_TIMEOUT_SECONDS, start_serve
from tests.helpers import (
    REPOSITORY,
    assert_same_results,
    format_set_options,
    list_listening_addresses,
    make_tiny_overrides,
    run_cli,
    run_command,
    run_pipeline_in_process,
    wait_until,
)

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
DEPLOYMENT_NAMES = [
    entry["name"] for entry in yaml.safe_load((REPOSITORY / "flows/prefect.yaml").read_text())["deployments"]
]
TIME_ZONE = zoneinfo.ZoneInfo("Pacific/Auckland")
# The daily schedule must not become due while the tests run.
NIGHTLY_HOUR = (datetime.datetime.now(TIME_ZONE).hour + 12) % 24


@pytest.fixture(scope="module")
def overrides(sounds):
    return make_tiny_overrides(sounds, "methods=prototype", "support.sizes=2", "support.conditions=mono")


@pytest.fixture(scope="module")
def working_directory(sounds, tmp_path_factory):
    directory = tmp_path_factory.mktemp("service")
    (directory / "experiment.toml").write_text(f"source.root = '{sounds}'")
    return directory


@pytest.fixture(scope="module")
def service(installed, installed_env, overrides, working_directory):
    options = ["--nightly", "experiment.toml", "--at", f"{NIGHTLY_HOUR:02}:30", "--timezone", TIME_ZONE.key]
    options += ["--keep", "1", *format_set_options(overrides)]
    with start_serve("home", *options, program=[installed], env=installed_env, cwd=working_directory) as service:
        yield service


@pytest.fixture(scope="module")
def cli_flow_run(service, overrides, working_directory):
    """A flow run of `benchmark` that Prefect's command line started."""
    command = [Path(sys.executable).with_name("prefect"), "deployment", "run", "benchmark/benchmark"]
    command += ["--flow-run-name", "from-cli", "-p", "experiment=experiment.toml"]
    command += ["-p", f"overrides={json.dumps(overrides)}"]
    client_settings = {
        "PREFECT_API_URL": service.api_url,
        "PREFECT_API_AUTH_STRING": ":".join(service.credentials),
        "PREFECT_HOME": str(working_directory / "client"),
    }
    subprocess.run(command, env=os.environ | client_settings, check=True)
    return service.wait_for_flow_run(name="from-cli")


@pytest.fixture(scope="module")
def form_run(service, sounds, working_directory, browser):
    """A run of `dataset` that the form in Prefect's UI started."""
    (working_directory / "form.toml").write_text(f"source.root = '{sounds}'\nmix.soundscapes.base_train = 123")
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.goto(service.prefect_login_url)
        expect(page).not_to_have_url(re.compile("token="))
        page.goto(f"{service.prefect_url}/deployments/deployment/{service.get_deployment('dataset')['id']}/run")
        page.get_by_label("Run Name").fill("from-form")
        page.get_by_label("Experiment").fill("form.toml")
        page.get_by_role("button", name="Submit").click()
        return find_published_run(service, service.wait_for_flow_run(name="from-form"))


@pytest.fixture(scope="module")
def scheduled_flow_run(service):
    """A flow run of `nightly` that Prefect's scheduler created."""
    deployment_id = service.get_deployment("nightly")["id"]
    start_time = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=15)
    schedule = {"rrule": f"DTSTART:{start_time:%Y%m%dT%H%M%S}Z\nRRULE:FREQ=DAILY;COUNT=1"}
    service.call_api(f"/deployments/{deployment_id}/schedules", [{"schedule": schedule, "active": True}])
    # The scheduler service polls only once a minute.
    service.call_api(f"/deployments/{deployment_id}/schedule")
    return service.wait_for_flow_run(deployment_id=deployment_id, auto_scheduled=True)


@pytest.fixture(scope="module")
def scheduled_run(service, scheduled_flow_run):
    return find_published_run(service, scheduled_flow_run)


@pytest.fixture(scope="module")
def outlier_flow_run(service, scheduled_run):
    """A flow run of `nightly` for a date in 2020, after seven earlier dates with far higher scores."""
    for day in range(1, 8):
        night = scheduled_run.record["night"] | {"date": f"2020-01-0{day}"}
        night["scores"] = dict.fromkeys(night["scores"], 2.0)
        run_directory = service.home / f"runs/2020010{day}"
        run_directory.mkdir()
        (run_directory / "record.json").write_text(
            json.dumps(scheduled_run.record | {"night": night, "flow_run": None})
        )
    service.create_flow_run("nightly", "outlier", date="2020-01-08")
    return service.wait_for_flow_run(name="outlier")


@pytest.fixture(scope="module")
def outlier_run(service, outlier_flow_run):
    return find_published_run(service, outlier_flow_run)


@pytest.fixture(scope="module")
def paused_statuses(service, overrides):
    """The statuses that the Runs page lists for a flow run after it was paused, and after it was resumed."""
    with start_blocked_flow_run(service, "paused", [*overrides, "mix.seed=77"]) as flow_run_id:
        # This is the request of the Pause button in Prefect's UI.
        state = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
        service.call_api(f"/flow_runs/{flow_run_id}/set_state", {"state": state, "force": True})
    statuses_when_paused = wait_for_final_statuses(service, flow_run_id)
    # The worker must have recorded the process's exit before the flow run is scheduled again.
    wait_until(lambda: not any(is_flow_process(process) for process in service.list_processes()))
    service.call_api(f"/flow_runs/{flow_run_id}/resume")
    service.wait_for_flow_run(id=flow_run_id)
    return statuses_when_paused, wait_for_final_statuses(service, flow_run_id)


@contextlib.contextmanager
def start_blocked_flow_run(service, name, overrides):
    """Start a flow run of `dataset`, which waits before its first stage until the block ends. Yield its id."""
    with Store(service.home).create_pruning_lock():
        flow_run_id = service.create_flow_run("dataset", name, experiment="experiment.toml", overrides=overrides)
        # The brief attempt that validates the parameters has no `series`.
        expected_details = {"flow_run": flow_run_id, "series": None}.items()
        wait_until(
            lambda: any(expected_details <= attempt.details.items() for attempt in list_attempts(service.home)),
            FLOW_RUN_TIMEOUT_SECONDS,
        )
        yield flow_run_id


def is_flow_process(process):
    with contextlib.suppress(psutil.Error):
        return "PREFECT__FLOW_RUN_ID" in process.environ()


def list_statuses(service, flow_run_id):
    """Return the status of each row that the Runs page has for `flow_run_id`."""
    rows = list_all_runs(service.home)
    return rows.Status[rows.flow_run == flow_run_id].tolist()


def wait_for_final_statuses(service, flow_run_id):
    def get_final_statuses():
        statuses = list_statuses(service, flow_run_id)
        return not any(status.startswith("running") for status in statuses) and statuses

    return wait_until(get_final_statuses, FLOW_RUN_TIMEOUT_SECONDS, 0.2)


def find_published_run(service, flow_run):
    assert flow_run["state_type"] == "COMPLETED", flow_run["state"]["message"]
    return next(run for run in list_runs(service.home) if run.record.get("flow_run") == flow_run["id"])


def list_artifacts(service, flow_run, artifact_type):
    artifact_filter = {"flow_run_id": {"any_": [flow_run["id"]]}, "type": {"any_": [artifact_type]}}
    return service.call_api("/artifacts/filter", {"artifacts": artifact_filter})


def assert_dashboard_shows(service, page, run, expected_text):
    page.goto(f"{service.dashboard_login_url}&run={run.id}")
    expect(page.get_by_text(expected_text).first).to_be_visible()
    expect(page).to_have_url(re.compile(f"run={run.id}"))


def test_serve_creates_every_deployment(service):
    names = {deployment["name"] for deployment in service.call_api("/deployments/filter")}
    assert names == {"benchmark", "dataset", "nightly", *DEPLOYMENT_NAMES}


@pytest.mark.parametrize("name", DEPLOYMENT_NAMES)
def test_deployment_has_documented_flat_parameters(service, name):
    parameters = service.get_deployment(name)["parameter_openapi_schema"]["properties"]
    assert "experiment" in parameters
    for parameter in parameters.values():
        assert parameter["description"]
        assert parameter["type"] in ("string", "integer", "number", "array")


def test_nightly_deployment_has_requested_schedule(service):
    (entry,) = (entry for entry in service.get_deployment("nightly")["schedules"] if entry["slug"] == "nightly")
    assert entry["active"]
    assert (entry["schedule"]["cron"], entry["schedule"]["timezone"]) == (f"30 {NIGHTLY_HOUR} * * *", TIME_ZONE.key)


def test_dashboard_shows_run_from_prefect_cli(service, cli_flow_run, page):
    assert_dashboard_shows(service, page, find_published_run(service, cli_flow_run), "F-measure by test polyphony")


def test_flow_run_has_results_table_artifact(service, cli_flow_run):
    (artifact,) = list_artifacts(service, cli_flow_run, "table")
    assert "novel n=2" in artifact["data"]


def test_flow_run_has_progress_artifact(service, scheduled_flow_run):
    # This flow run has a seed of its own, so no other test has cached its embeddings.
    artifacts = list_artifacts(service, scheduled_flow_run, "progress")
    assert [artifact["data"] for artifact in artifacts if artifact["description"].startswith("embed logmel")] == [100]


def test_flow_run_page_shows_progress_bars(service, scheduled_flow_run, page):
    page.goto(service.prefect_login_url)
    expect(page).not_to_have_url(re.compile("token="))
    page.goto(f"{service.prefect_url}/runs/flow-run/{scheduled_flow_run['id']}?tab=Artifacts")
    expect(page.get_by_role("link").filter(has_text="embed logmel")).to_contain_text("██████████")


def test_cancelled_flow_run_is_listed_as_cancelled(service, overrides):
    with start_blocked_flow_run(service, "cancelled", overrides) as flow_run_id:
        service.call_api(f"/flow_runs/{flow_run_id}/set_state", {"state": {"type": "CANCELLING"}, "force": True})
        assert wait_for_final_statuses(service, flow_run_id) == ["cancelled"]


def test_paused_flow_run_is_listed_as_paused(paused_statuses):
    (status,), _ = paused_statuses
    assert re.fullmatch(r"paused at \w+", status)


def test_resumed_flow_run_replaces_its_paused_row(paused_statuses):
    assert paused_statuses[1] == ["data set"]


@pytest.mark.parametrize(
    ("deployment_name", "parameters", "cause"),
    [
        ("benchmark", {"overrides": ["evaluation.episodes=-1"]}, "evaluation.episodes"),
        ("nightly", {"date": "x"}, "YYYY"),
    ],
)
def test_invalid_parameter_is_listed_with_cause(service, deployment_name, parameters, cause):
    flow_run_id = service.create_flow_run(deployment_name, f"invalid {deployment_name}", **parameters)
    service.wait_for_flow_run(id=flow_run_id)
    (status,) = list_statuses(service, flow_run_id)
    assert status.startswith("failed: ")
    assert cause in status


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--at", "25:00"], "00:00 to 23:59"), (["--set", "evaluation.episodes=-1"], "evaluation.episodes")],
)
def test_invalid_schedule_is_rejected_before_any_server_starts(tmp_path, options, cause):
    result = run_cli("serve", "--home", tmp_path, "--nightly", "demo", *options)
    assert (result.returncode, cause in result.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


def test_scheduled_flow_run_is_named_by_date(scheduled_flow_run, scheduled_run):
    assert scheduled_flow_run["name"] == f"night of {scheduled_run.record['night']['date']}"


def test_nightly_pruning_deletes_task_runs_of_older_date(service, scheduled_flow_run, outlier_flow_run):
    def count_plan_task_runs(flow_run):
        task_run_filter = {"flow_runs": {"id": {"any_": [flow_run["id"]]}}, "task_runs": {"name": {"like_": "plan: "}}}
        return service.call_api("/task_runs/count", task_run_filter)

    assert (count_plan_task_runs(scheduled_flow_run), count_plan_task_runs(outlier_flow_run)) == (5, 0)


def test_prefect_form_passes_experiment_parameter(form_run):
    assert len(form_run.soundscapes.query("split == 'base-train'")) == 123


def test_dashboard_links_run_to_flow_run(service, form_run, page):
    page.goto(service.prefect_login_url)
    expect(page).not_to_have_url(re.compile("token="))
    assert_dashboard_shows(service, page, form_run, "built a data set")
    page.get_by_role("link", name="Runs").click()
    page.goto(page.get_by_role("row", name=form_run.id).get_by_role("link").get_attribute("href"))
    expect(page.get_by_text("from-form").first).to_be_visible()


@pytest.mark.parametrize(
    ("override", "variable"),
    [("encoders=hear:user_code", "SHOTCALLER_HEAR_MODULES"), ("methods=py:user_code", "SHOTCALLER_METHOD_MODULES")],
)
def test_flow_run_from_api_rejects_module_outside_allowlist(service, overrides, working_directory, override, variable):
    marker_path = working_directory / "imported"
    (working_directory / "user_code.py").write_text(f"open({str(marker_path)!r}, 'w').close()")
    service.create_flow_run("benchmark", variable, experiment="experiment.toml", overrides=[*overrides, override])
    flow_run = service.wait_for_flow_run(name=variable)
    assert flow_run["state_type"] == "FAILED"
    assert f"{variable}=user_code" in flow_run["state"]["message"]
    assert not marker_path.exists()


def test_nightly_seed_is_scheduled_local_date(scheduled_flow_run, scheduled_run):
    scheduled_time = datetime.datetime.fromisoformat(scheduled_flow_run["expected_start_time"])
    assert scheduled_run.experiment.mix.seed == int(f"{scheduled_time.astimezone(TIME_ZONE):%Y%m%d}")


def test_nightly_run_is_reproducible_from_seed(scheduled_run, overrides, tmp_path):
    seed_override = f"mix.seed={scheduled_run.experiment.mix.seed}"
    assert_same_results(scheduled_run, run_pipeline_in_process(tmp_path, [*overrides, seed_override]))


def test_nightly_outlier_ends_in_flagged_state(outlier_flow_run, outlier_run):
    assert outlier_flow_run["state_name"] == "Flagged"
    assert len(outlier_run.record["night"]["flags"]) == 2


def test_dashboard_shows_nightly_outlier_warning(service, outlier_run, page):
    assert_dashboard_shows(service, page, outlier_run, outlier_run.record["night"]["flags"][0])


def test_nightly_runs_share_catalog(scheduled_run, outlier_run):
    assert not scheduled_run.catalog.empty
    assert outlier_run.catalog.equals(scheduled_run.catalog)


def test_nightly_runs_have_different_mixtures(scheduled_run, outlier_run):
    assert not outlier_run.events.onset.head(50).equals(scheduled_run.events.onset.head(50))


def test_nightly_pruning_retains_only_latest_date(service, scheduled_run, outlier_run):
    # `outlier_run` was generated later, but for an earlier date.
    store_directory = service.home / "store"
    assert {(store_directory / name).exists() for name in scheduled_run.record["artifacts"]} == {True}
    assert not (store_directory / outlier_run.record["models"]["logmel"]["model"]).exists()


def test_superseded_nightly_run_is_skipped(service):
    scheduled_time = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=2)
    service.create_flow_run("nightly", "superseded", scheduled_time=scheduled_time)
    assert service.wait_for_flow_run(name="superseded")["state_name"] == "Skipped"


def test_run_command_uses_running_server(service, overrides):
    run = run_command(service.home, overrides, "--workers", 1, "--dataset-only")
    assert service.wait_for_flow_run(id=run.record["flow_run"])["state_name"] == "Completed"


def test_second_serve_on_same_home_is_rejected(service):
    result = run_cli("serve", "--home", service.home)
    assert result.returncode == 1
    assert "already" in result.stderr


def test_cross_origin_page_cannot_create_flow_run(service, page, file_server):
    url = f"{service.api_url}/deployments/{service.get_deployment('benchmark')['id']}/create_flow_run"
    file_server.files["page.html"] = b"<html><body>Another site</body></html>"
    page.goto(f"{file_server.url}/page.html")
    script = """([url, options]) =>
        fetch(url, {method: 'POST', ...options, body: new Blob(['{"name": "cross-origin"}'])}).catch(() => {})"""
    for options in ({"mode": "no-cors"}, {"headers": {"Content-Type": "application/json"}}):
        page.evaluate(script, [url, options])
    assert service.call_api("/flow_runs/filter", {"flow_runs": {"name": {"any_": ["cross-origin"]}}}) == []


@pytest.mark.parametrize("origin", ["http://127.0.0.1:1", "null"])
def test_api_rejects_foreign_origin_header(service, origin):
    url = f"{service.api_url}/deployments/filter"
    response = requests.post(url, json={}, headers={"Origin": origin}, auth=service.credentials, timeout=30)
    assert response.status_code == 403


def test_serve_listens_only_on_loopback(service):
    assert {address.ip for address in list_listening_addresses(service.list_processes())} == {"127.0.0.1"}
