"""Proxy variables, which apply to downloads but not to this machine's own servers."""

import os

from flows.console import print_stderr
from flows.service.addresses import LOOPBACK

PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
# Prefect's HTTP client raises on any other scheme, even for a host that bypasses the proxy.
SUPPORTED_SCHEMES = ("http", "https", "socks5", "socks5h")


def configure_proxies(*direct_hosts: str) -> None:
    """Make loopback and `direct_hosts` bypass any proxy, and normalize the proxy variables' schemes."""
    for name in [name for name in os.environ if name.lower() in PROXY_VARIABLES]:
        scheme, separator, address = os.environ[name].partition("://")
        if scheme.lower() == "socks":
            # GNOME's name for SOCKS5.
            os.environ[name] = f"socks5h://{address}"
        elif separator and scheme.lower() not in SUPPORTED_SCHEMES:
            print_stderr(f"{name} is ignored: its scheme is {scheme}, not one of {', '.join(SUPPORTED_SCHEMES)}.")
            del os.environ[name]
    bypassed_hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    # `*` is a wildcard only when it is the entire value.
    if bypassed_hosts != ["*"]:
        hosts = dict.fromkeys([*bypassed_hosts, LOOPBACK, "localhost", *direct_hosts])
        os.environ["no_proxy"] = ",".join(filter(None, hosts))
