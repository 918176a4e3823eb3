"""The dashboard's process: `python -m dashboard.server CONFIG`, where CONFIG is Streamlit's options as JSON."""

import gc
import importlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.routing import Route

from fsl.store.authentication import CookieAuthenticationMiddleware


async def redirect_to_default_page(request: Request) -> RedirectResponse:
    """Redirect to the root, with the same query string. Streamlit serves its default page at no other path."""
    return RedirectResponse(f"/?{request.url.query}")


def serve_script(script_path: Path, config: dict[str, object], routes: Sequence[Route] = ()) -> None:
    """Serve a Streamlit script to authenticated clients with the options in `config`, until terminated."""
    # Streamlit collects garbage after every script run, and would traverse all the imported modules each time.
    gc.freeze()
    middleware = [Middleware(CookieAuthenticationMiddleware, public_paths=("/_stcore/health",))]
    st.App(script_path, routes=routes, middleware=middleware).run(config=config)


def run_server(config: dict[str, object]) -> None:
    """Serve the dashboard with the Streamlit options in `config`, until the process is terminated."""
    # Importing the pages at start-up shortens the first request.
    for view in ("support", "methods", "classes", "data", "runs"):
        importlib.import_module(f"dashboard.views.{view}")
    serve_script(Path(__file__).with_name("app.py"), config, [Route("/support", redirect_to_default_page)])


if __name__ == "__main__":
    run_server(json.loads(sys.argv[1]))
