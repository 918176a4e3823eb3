"""TLS for Dask's connections, in which one connection's failure does not close the others.

With OpenSSL 3.4 or later, CPython leaves a socket error in the thread's OpenSSL error queue (CPython issue 148594).
The next read on any other connection of that event loop then raises it.
"""

import contextlib
import functools
import ssl
from collections.abc import Callable
from typing import Any, override

import distributed


def _clear_errors_on_failure[**Parameters, Result](method: Callable[Parameters, Result]) -> Callable[..., Result]:
    @functools.wraps(method)
    def call_method(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return method(*args, **kwargs)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                # `ssl` does not expose `ERR_clear_error`, but calls it whenever it raises `SSLError`.
                with contextlib.suppress(ssl.SSLError):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("invalid")
            raise

    return call_method


class IsolatedSocket(ssl.SSLSocket):
    """An `SSLSocket` that leaves no entry in OpenSSL's error queue."""

    do_handshake = _clear_errors_on_failure(ssl.SSLSocket.do_handshake)
    read = _clear_errors_on_failure(ssl.SSLSocket.read)
    send = _clear_errors_on_failure(ssl.SSLSocket.send)


class IsolatedSecurity(distributed.Security):
    """Dask's TLS settings, whose contexts create `IsolatedSocket`s."""

    @override
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _set_socket_class(super().get_connection_args(role))  # type: ignore[no-untyped-call]

    @override
    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _set_socket_class(super().get_listen_args(role))  # type: ignore[no-untyped-call]


def _set_socket_class(arguments: dict[str, Any]) -> dict[str, Any]:
    if context := arguments["ssl_context"]:
        context.sslsocket_class = IsolatedSocket
    return arguments
