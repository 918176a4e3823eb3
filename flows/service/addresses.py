"""Host names and URLs of the local servers."""

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    """Return whether `host` is 127.0.0.1 or `localhost`."""
    return host in (LOOPBACK, "localhost")


def format_local_url(host: str, port: int) -> str:
    """Return the URL at which a client on this machine reaches a server that is bound to `host` and `port`."""
    client_host = LOOPBACK if is_loopback(host) or host == "0.0.0.0" else host
    return f"http://{client_host}:{port}"
