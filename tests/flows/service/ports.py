"""Checks on the ports that processes started by a test listen on."""

import socket
import ssl

import pytest
import requests
from distributed import Client

DASK_DATA_PATHS = ("/metrics", "/json/identity.json", "/json/counts.json", "/info/main/workers.html")
DATA_PATHS = (*DASK_DATA_PATHS, "/api/admin/settings", "/media/clip.wav", "/_stcore/metrics")


def assert_port_serves_no_data(port):
    for path in DATA_PATHS:
        try:
            response = requests.get(f"http://127.0.0.1:{port}{path}", timeout=30)
        except requests.ConnectionError:
            continue
        # Prefect's UI responds to every other path with its static page.
        assert response.status_code in (401, 404) or 'id="root"' in response.text, (port, path)


def assert_scheduler_rejects_anonymous_client(port):
    with pytest.raises(OSError):
        Client(f"tcp://127.0.0.1:{port}", timeout=1, set_as_default=False)


def assert_port_requires_certificate(port):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # With TLS 1.3 the rejection arrives after the handshake. An accepted client would receive Dask's handshake.
    with (
        socket.create_connection(("127.0.0.1", port), timeout=30) as tcp_socket,
        context.wrap_socket(tcp_socket) as connection,
    ):
        try:
            received = connection.recv(1)
        except ssl.SSLError, ConnectionError:
            received = b""
    assert received == b""
