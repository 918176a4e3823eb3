"""Authentication middleware for Prefect's server, whose API can run arbitrary commands."""

import asyncio
import base64
import json
import os
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flows.service.server import UI_DIRECTORY_VARIABLE
from fsl.core.garbage_collection import freeze_allocations
from fsl.files.atomic import write_file_atomically
from fsl.store.authentication import FAILURE_DELAY_SECONDS, POLICY_VIOLATION, AuthenticationMiddleware
from fsl.store.service_discovery import format_login

HANDSHAKE_TIMEOUT_SECONDS = 30
SUBPROTOCOL = "prefect"
# On each page load, Prefect's UI validates the stored login with this request, and deletes the login after any failure,
# even if a navigation aborted the request. With this script, the UI sees only a success or a 401.
LOGIN_RETRY_SCRIPT = """<script>{
const fetchOnce = window.fetch;
window.fetch = async (resource, options) => {
  if (!String(resource).endsWith("/admin/version")) return fetchOnce(resource, options);
  for (;;) {
    const response = await fetchOnce(resource, options).catch(() => null);
    if (response?.ok || response?.status === 401) return response;
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
};
}</script>"""


class PrefectAuthenticationMiddleware(AuthenticationMiddleware):
    """Validates a request's credentials, then replaces them with the token before calling Prefect's application.

    Prefect's own check remains enabled as a second layer, but it takes a single secret and crashes on a non-ASCII one.
    """

    def is_public(self, path: str) -> bool:
        # The UI is static files, and gets all its data from the API.
        return path in ("/api/health", "/api/ready") or not path.lstrip("/").startswith("api")

    def start_session(self, request: Request, location: str) -> Response:
        # The UI reads this key. Unlike a cookie, local storage is not shared with other ports of the host.
        script = f"localStorage.setItem('prefect-password', '{self._encode_login()}')"
        return HTMLResponse(f"<!doctype html><script>{script}; location.replace({json.dumps(location)})</script>")

    async def forward_authenticated(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [header for header in scope["headers"] if header[0] != b"authorization"]
        headers.append((b"authorization", f"Basic {self._encode_login()}".encode()))
        await self.app({**scope, "headers": headers}, receive, send)

    async def handle_websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Prefect's clients send credentials in their first message. No route is called until they are checked."""
        connect_message = await receive()
        if SUBPROTOCOL not in scope.get("subprotocols", ()):
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
            return
        await send({"type": "websocket.accept", "subprotocol": SUBPROTOCOL})
        try:
            first_message = await asyncio.wait_for(receive(), HANDSHAKE_TIMEOUT_SECONDS)
            if first_message["type"] == "websocket.disconnect":
                return
            handshake = json.loads(first_message["text"])
            is_valid = self.is_valid_login(handshake["token"].encode())
        except TimeoutError, ValueError, LookupError, TypeError, AttributeError:
            is_valid = False
        if not is_valid:
            await asyncio.sleep(FAILURE_DELAY_SECONDS)
            await send({"type": "websocket.close", "code": POLICY_VIOLATION, "reason": "Invalid token"})
            return
        replayed_messages = [
            connect_message,
            {**first_message, "text": json.dumps(handshake | {"token": format_login(self.token)})},
        ]

        async def receive_message() -> Message:
            return replayed_messages.pop(0) if replayed_messages else await receive()

        async def send_message(message: Message) -> None:
            # The connection has been accepted above.
            if message["type"] != "websocket.accept":
                await send(message)

        await self.forward_authenticated(scope, receive_message, send_message)

    def _encode_login(self) -> str:
        return base64.b64encode(format_login(self.token).encode()).decode()


def create_app() -> ASGIApp:
    """Return Prefect's ASGI application, wrapped in the middleware. Uvicorn calls this factory."""
    with freeze_allocations():
        from prefect.server.api.server import create_app as create_prefect_app

        app = create_prefect_app()
    # Prefect has now copied its UI to this directory.
    for index_path in Path(os.environ[UI_DIRECTORY_VARIABLE]).glob("*/index.html"):
        _insert_retry_script(index_path)
    return PrefectAuthenticationMiddleware(app)


def _insert_retry_script(index_path: Path) -> None:
    page = index_path.read_text()
    if LOGIN_RETRY_SCRIPT not in page:
        with write_file_atomically(index_path) as file:
            file.write(page.replace("</head>", f"{LOGIN_RETRY_SCRIPT}</head>").encode())
