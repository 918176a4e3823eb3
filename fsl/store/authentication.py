"""ASGI middleware that admits only clients with the server's token or the user's password."""

import asyncio
import base64
import hmac
import os
from urllib.parse import parse_qs, quote, urlencode

from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fsl.store.service_discovery import PASSWORD_VARIABLE, TOKEN_PARAMETER, TOKEN_VARIABLE, USER_NAME

FAILURE_DELAY_SECONDS = 1.0
MAX_FORM_BYTES = 8_192
POLICY_VIOLATION = 1008
LOGIN_PAGE = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Shotcaller</title>
<body style="font-family: sans-serif; max-width: 32em; margin: 20vh auto">
<p>{{message}} Open the URL that the command printed, or enter its token or your password.</p>
<form method="post">
<label>Password or token <input type="password" name="{TOKEN_PARAMETER}" autofocus></label> <button>Log in</button>
</form></body></html>"""


class AuthenticationMiddleware:
    """Denies every HTTP request and websocket unless it is public or has credentials.

    The secrets are read from `SHOTCALLER_TOKEN` and the optional `SHOTCALLER_PASSWORD`. Either is accepted in
    HTTP Basic authentication as `shotcaller:SECRET`, and starts a browser session from `?token=` or the login form.
    """

    def __init__(self, app: ASGIApp, public_paths: tuple[str, ...] = ()) -> None:
        self.app = app
        # The server process constructs this class, and its environment is the only private channel to it.
        self.token = os.environ[TOKEN_VARIABLE]
        self._public_paths = public_paths
        self._secrets = [os.fsencode(secret) for secret in (self.token, os.environ.get(PASSWORD_VARIABLE)) if secret]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            handler = await self._route_request(Request(scope, receive))
            await handler(scope, receive, send)
        elif is_cross_origin(HTTPConnection(scope)):
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
        else:
            await self.handle_websocket(scope, receive, send)

    def is_public(self, path: str) -> bool:
        """Return whether a GET of `path` needs no credentials."""
        return path in self._public_paths

    def is_valid_secret(self, secret: bytes) -> bool:
        """Return whether `secret` is the token or the password. Each comparison takes constant time."""
        return any(hmac.compare_digest(secret, expected) for expected in self._secrets)

    def is_valid_login(self, login: bytes) -> bool:
        """Return whether `login` is `shotcaller:SECRET`, with a valid secret."""
        user_name, _, secret = login.partition(b":")
        # A browser's `btoa` encodes a password as Latin-1.
        encodings = (secret, secret.decode("latin-1").encode())
        return user_name == USER_NAME.encode() and any(map(self.is_valid_secret, encodings))

    def is_authenticated(self, connection: HTTPConnection) -> bool:
        """Return whether `connection` has valid HTTP Basic credentials."""
        scheme, _, encoded = connection.headers.get("authorization", "").partition(" ")
        try:
            return scheme.lower() == "basic" and self.is_valid_login(base64.b64decode(encoded))
        except ValueError:
            return False

    def start_session(self, request: Request, location: str) -> Response:
        """Return the response that stores a session in the browser and redirects it to `location`."""
        raise NotImplementedError

    async def forward_authenticated(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass an authenticated connection to the wrapped app."""
        await self.app(scope, receive, send)

    async def handle_websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward a same-origin websocket if it is authenticated, and close it otherwise."""
        if self.is_authenticated(HTTPConnection(scope)):
            await self.forward_authenticated(scope, receive, send)
        else:
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})

    async def _route_request(self, request: Request) -> ASGIApp:
        if is_cross_origin(request):
            return PlainTextResponse("Cross-origin requests are refused.", 403)
        is_read, is_authenticated = request.method in ("GET", "HEAD"), self.is_authenticated(request)
        secret = request.query_params.get(TOKEN_PARAMETER, "") if is_read else ""
        if request.method == "POST" and not is_authenticated:
            secret = await _read_form_secret(request)
        if secret and (is_authenticated or self.is_valid_secret(secret.encode())):
            response = self.start_session(request, _get_location_without_token(request))
            response.headers["Cache-Control"] = "no-store"
            return response
        if is_authenticated:
            return self.forward_authenticated
        if is_read and not secret and self.is_public(request.scope["path"]):
            return self.app
        if secret or "authorization" in request.headers:
            await asyncio.sleep(FAILURE_DELAY_SECONDS)
        message = "That password or token is not valid." if secret else "Authentication is required."
        if "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(LOGIN_PAGE.format(message=message), 401)
        return JSONResponse({"detail": f"{message} Use HTTP Basic authentication with {USER_NAME}:TOKEN."}, 401)


class CookieAuthenticationMiddleware(AuthenticationMiddleware):
    """Stores the session in a cookie, which `<audio>` elements, downloads and websockets all send.

    Browsers send a cookie to every port of its host. So its name has the port, which lets several servers coexist,
    and its value is a one-way function of the token, which no other server accepts.
    """

    def is_authenticated(self, connection: HTTPConnection) -> bool:
        name, expected = self._make_cookie(connection)
        actual = connection.cookies.get(name, "")
        return hmac.compare_digest(actual.encode(), expected.encode()) or super().is_authenticated(connection)

    def start_session(self, request: Request, location: str) -> Response:
        response = RedirectResponse(location, 303)
        response.set_cookie(*self._make_cookie(request), httponly=True, samesite="lax")
        return response

    def _make_cookie(self, connection: HTTPConnection) -> tuple[str, str]:
        # The Host header has the browser's port, which differs from the server's behind an SSH tunnel.
        host = connection.headers.get("host", "")
        name = f"shotcaller-{''.join(filter(str.isdecimal, host.rpartition(':')[2]))}"
        return name, hmac.new(self.token.encode(), name.encode(), "sha256").hexdigest()


def is_cross_origin(connection: HTTPConnection) -> bool:
    """Return whether a page from another host or port made the request."""
    origin = connection.headers.get("origin")
    return origin is not None and origin.lower().partition("://")[2] != connection.headers.get("host", "").lower()


def _get_location_without_token(request: Request) -> str:
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != TOKEN_PARAMETER])
    # A location that starts with two slashes would name another host.
    path = "/" + quote(request.scope["path"].lstrip("/"))
    return f"{path}?{query}" if query else path


async def _read_form_secret(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            return ""
    return parse_qs(body.decode(errors="replace")).get(TOKEN_PARAMETER, [""])[0]
