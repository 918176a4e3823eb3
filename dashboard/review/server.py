"""The review page's process: `python -m dashboard.review.server CONFIG`, with Streamlit's options as JSON."""

import json
import sys
from pathlib import Path

from dashboard.review.state import get_updater
from dashboard.server import serve_script

if __name__ == "__main__":
    # The server reports that it is healthy only once the session is open.
    get_updater()
    serve_script(Path(__file__).with_name("app.py"), json.loads(sys.argv[1]))
