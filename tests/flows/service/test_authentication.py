"""Authentication of a real `shotcaller serve`. The tests share one service, and do not modify its state."""

import json
import os
import re
import stat
from functools import partial

import pytest
import requests
from playwright.sync_api import Route, expect
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from tests.flows.service.ports import assert_port_serves_no_data
from tests.flows.service.serve_process import start_serve
from tests.helpers import list_listening_addresses

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
PASSWORD = "sésame 鳥:1"
EMPTY_HOME_TEXT = "no runs in this home"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with start_serve(tmp_path_factory.mktemp("home"), env=os.environ | {"SHOTCALLER_PASSWORD": PASSWORD}) as service:
        yield service


def send_handshake(service, path, login):
    with connect(service.api_url.replace("http", "ws") + path, subprotocols=["prefect"], open_timeout=60) as socket:
        socket.send(json.dumps({"type": "auth", "token": login}))
        return json.loads(socket.recv(timeout=60))["type"]


def get_upgrade_status(url, **options):
    try:
        with connect(url, open_timeout=60, **options) as socket:
            return socket.response.status_code
    except InvalidStatus as error:
        return error.response.status_code


def test_token_file_is_private(service):
    assert stat.S_IMODE((service.home / "token").stat().st_mode) == 0o600


def test_command_lines_contain_no_secret(service):
    command_lines = [" ".join(process.cmdline()) for process in service.list_processes()]
    assert len(command_lines) >= 4
    assert not [line for line in command_lines if service.token in line or PASSWORD in line]


def test_no_port_serves_data_without_credentials(service):
    addresses = list_listening_addresses(service.list_processes())
    assert len(addresses) >= 2
    for address in addresses:
        assert_port_serves_no_data(address.port)


@pytest.mark.parametrize("secret", [None, "", "wrong", "é"])
def test_api_rejects_invalid_secret(service, secret):
    auth = None if secret is None else (b"shotcaller", secret.encode())
    assert requests.post(f"{service.api_url}/deployments/filter", auth=auth, timeout=60).status_code == 401


def test_api_accepts_either_secret(service):
    for secret in (service.token, PASSWORD):
        response = requests.post(
            f"{service.api_url}/deployments/count", auth=(b"shotcaller", secret.encode()), timeout=60
        )
        assert response.json() >= 3


@pytest.mark.parametrize("path", ["/events/in", "/events/out", "/logs/out", "/task_runs/subscriptions/scheduled"])
def test_prefect_websocket_rejects_invalid_secret(service, path):
    with pytest.raises(ConnectionClosedError, match="1008"):
        send_handshake(service, path, "shotcaller:wrong")


def test_prefect_websocket_accepts_non_ascii_password(service):
    assert send_handshake(service, "/events/in", f"shotcaller:{PASSWORD}") == "auth_success"


def test_dashboard_websocket_requires_session(service):
    url = f"{service.dashboard_url.replace('http', 'ws')}/_stcore/stream"
    assert get_upgrade_status(url, origin=service.dashboard_url) == 403


def test_dashboard_websocket_rejects_origin_with_other_port(service):
    cookie = requests.get(service.dashboard_login_url, allow_redirects=False, timeout=60).headers["set-cookie"]
    url = f"{service.dashboard_url.replace('http', 'ws')}/_stcore/stream"
    headers = {"Cookie": cookie.partition(";")[0]}
    assert get_upgrade_status(url, origin=service.dashboard_url, additional_headers=headers) == 101
    assert get_upgrade_status(url, origin=service.prefect_url, additional_headers=headers) == 403


def test_dashboard_cookie_does_not_authenticate_to_prefect(service):
    with requests.Session() as session:
        assert session.get(service.dashboard_login_url, timeout=60).ok
        (value,) = (cookie.value for cookie in session.cookies if cookie.name.startswith("shotcaller"))
        assert service.token not in value
        assert session.post(f"{service.api_url}/deployments/filter", timeout=60).status_code == 401


@pytest.mark.parametrize(
    ("url_attribute", "path", "expected_text"),
    [("dashboard_login_url", "", EMPTY_HOME_TEXT), ("prefect_login_url", "deployments", "nightly")],
)
def test_login_url_starts_persistent_session(service, page, url_attribute, path, expected_text):
    login_url = getattr(service, url_attribute)
    page.goto(login_url)
    expect(page).not_to_have_url(re.compile("token="))
    page.goto(login_url.partition("?")[0] + path)
    page.reload()
    expect(page.get_by_text(expected_text).first).to_be_visible()


@pytest.mark.parametrize("fail_request", [Route.abort, partial(Route.fulfill, status=503)], ids=["aborted", "busy"])
def test_prefect_session_survives_failed_validation_request(service, page, fail_request):
    # A navigation aborts this request if it is still pending.
    page.route("**/api/admin/version", lambda route: fail_request(route), times=1)
    page.goto(service.prefect_login_url.replace("/?", "/deployments?"))
    expect(page.get_by_text("nightly").first).to_be_visible()


def test_prefect_ui_discards_invalid_login(service, page):
    page.add_init_script("localStorage.setItem('prefect-password', btoa('shotcaller:wrong'))")
    page.goto(f"{service.prefect_url}/deployments")
    expect(page.get_by_role("button", name="Login")).to_be_visible()


@pytest.mark.parametrize(("password", "expected_text"), [("wrong", "not valid"), (PASSWORD, EMPTY_HOME_TEXT)])
def test_dashboard_login_form_validates_password(service, page, password, expected_text):
    page.goto(service.dashboard_url)
    page.get_by_label("Password or token").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_text(expected_text)).to_be_visible()


def test_private_server_rejects_request_without_credentials(server_env):
    assert requests.post(f"{server_env['PREFECT_API_URL']}/flow_runs/filter", json={}, timeout=30).status_code == 401
