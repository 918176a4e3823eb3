"""A loopback server that emulates a Zenodo record, with injectable faults."""

import hashlib
import json
import mimetypes
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EARLY_CUT_BYTES = 70_000


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.record_url = f"{self.url}/api/records/1"
        self.files = {}
        # For each name, the faults of its next requests: an HTTP status, "cut", "stall", "corrupt" or "no-range".
        # "no-range-cut" combines two of them, and "cut-early" sends EARLY_CUT_BYTES instead of half of the body.
        self.faults = defaultdict(list)
        self.requests = []
        self.shutdown_event = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()

    def encode_record(self):
        files = [
            {
                "key": name,
                "size": len(content),
                "checksum": compute_md5_checksum(content),
                "links": {"self": f"{self.url}/{name}"},
            }
            for name, content in self.files.items()
        ]
        return json.dumps({"files": files}).encode()


def compute_md5_checksum(content):
    return f"md5:{hashlib.md5(content).hexdigest()}"


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, server = self.path[1:], self.server
        content = server.encode_record() if name.startswith("api/") else server.files.get(name)
        fault = server.faults[name].pop(0) if server.faults[name] else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((name, start))
        if self.headers["User-Agent"].startswith("python-requests"):
            fault = 403
        if content is None or isinstance(fault, int):
            return self.send_head(fault or 404, {"Content-Length": 0, "Retry-After": 0})
        etag = f'"{compute_md5_checksum(content)}"'
        if fault in ("no-range", "no-range-cut") or self.headers.get("If-Range", etag) != etag:
            start = 0
        if start >= len(content):
            return self.send_head(416, {"Content-Length": 0, "Content-Range": f"bytes */{len(content)}"})
        body = bytes(len(content) - start) if fault == "corrupt" else content[start:]
        range_headers = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if start else {}
        self.send_head(
            206 if start else 200,
            {
                "Content-Length": len(body),
                "ETag": etag,
                "Content-Type": mimetypes.guess_type(name)[0] or "application/octet-stream",
                **range_headers,
            },
        )
        body = body[:EARLY_CUT_BYTES] if fault == "cut-early" else body
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "stall", "no-range-cut") else body)
        return fault == "stall" and server.shutdown_event.wait(5)

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
