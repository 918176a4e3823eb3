import http.server
import threading

import pytest
import requests

from tests.flows.service.serve_process import ServeProcess


@pytest.fixture
def make_service(tmp_path):
    """Return a factory for a client of a mock API, which responds with the given status codes in order."""
    pending_status_codes = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status_code = pending_status_codes.pop(0)
            self.send_response(status_code)
            self.end_headers()
            self.wfile.write(b'{"status_code": %d}' % status_code)

    def create_client(*status_codes):
        pending_status_codes.extend(status_codes)
        return ServeProcess(None, tmp_path, "token", "", "", f"http://127.0.0.1:{server.server_port}/api")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield create_client
        server.shutdown()


def test_call_api_retries_status_503(make_service):
    assert make_service(503, 201).call_api("/create_flow_run") == {"status_code": 201}


def test_call_api_raises_on_other_error_status(make_service):
    with pytest.raises(requests.HTTPError, match="500"):
        make_service(500).call_api("/create_flow_run")
