"""Resumable downloads with retries. A file gets its final name only once it is complete and verified."""

import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import requests
import tenacity

from fsl.core.progress import format_byte_count, format_duration, report_progress
from fsl.errors import ShotcallerError
from fsl.files.hashing import hash_file

ATTEMPTS = 6
STALL_SECONDS = 60.0
FIRST_WAIT_SECONDS = 1.0
MAX_WAIT_SECONDS = 120.0
RETRYABLE_STATUS_CODES = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Download:
    """A remote file: its local file `name`, its `url`, and its size for disk space estimates."""

    name: str
    url: str
    approximate_bytes: int
    # `md5:HEX`, `sha256:HEX`, or `git:HEX` for a git blob id.
    checksum: str | None = None


class _TransientDownloadError(Exception):
    """A retryable failure. `retry_after` is the response's Retry-After header."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.retry_after_seconds = float(retry_after) if retry_after.isdecimal() else 0.0


@dataclass
class _RetryState:
    """Counts failed attempts since the last one that made progress."""

    get_downloaded_bytes: Callable[[], int]
    max_downloaded_bytes: int
    failure_count: int = 0

    def record_failure(self, _: tenacity.RetryCallState) -> None:
        # Only a new maximum is progress. Otherwise a server that ignores `Range` could be retried for ever.
        if (downloaded_bytes := self.get_downloaded_bytes()) > self.max_downloaded_bytes:
            self.max_downloaded_bytes, self.failure_count = downloaded_bytes, 0
        else:
            self.failure_count += 1

    def get_wait_seconds(self, state: tenacity.RetryCallState) -> float:
        retry_after = getattr(state.outcome and state.outcome.exception(), "retry_after_seconds", 0.0)
        backoff = FIRST_WAIT_SECONDS * 2.0 ** max(0, self.failure_count - 1)
        return min(max(retry_after, backoff), MAX_WAIT_SECONDS)


def download_file(download: Download, output_directory: Path) -> Path:
    """Download a file into `output_directory`, unless it exists there, and return its path.

    It fails after `ATTEMPTS` consecutive attempts without progress, or `ATTEMPTS` checksum mismatches.
    """
    target_path = output_directory / download.name
    if target_path.exists():
        return target_path
    output_directory.mkdir(parents=True, exist_ok=True)
    partial_path = output_directory / f"{download.name}.part"
    try:
        for _ in range(ATTEMPTS):
            for attempt in _build_retry_policy(lambda: _get_file_size(partial_path)):
                with attempt:
                    _download_remainder(download.url, partial_path, resume=download.checksum is not None)
            if download.checksum is None or matches_checksum(partial_path, download.checksum):
                return partial_path.rename(target_path)
            partial_path.unlink()
        cause = f"checksum mismatch, expected {download.checksum}"
    except (_TransientDownloadError, requests.RequestException) as error:
        cause = _describe_error(error)
    raise ShotcallerError(
        f"Could not download {download.name} from {download.url}: {cause}.\n"
        "Run again to resume, or download the file manually and set its path in the config."
    )


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _build_headers() -> dict[str, str]:
    """Identify the client. Zenodo answers 403 to the default User-Agent of `requests`."""
    version = next((distribution.version for distribution in metadata.distributions(name="shotcaller")), "unreleased")
    return {"User-Agent": f"shotcaller/{version}"}


def list_record_files(url: str) -> list[Download]:
    """List the files of the Zenodo record whose API URL is `url`."""
    try:
        for attempt in _build_retry_policy():
            with attempt:
                response = requests.get(url, headers=_build_headers(), timeout=STALL_SECONDS)
                _check_status(response)
        return [
            Download(Path(file["key"]).name, file["links"]["self"], file["size"], file["checksum"])
            for file in response.json()["files"]
        ]
    except (_TransientDownloadError, requests.RequestException) as error:
        raise ShotcallerError(f"Could not read {url}: {_describe_error(error)}.") from None
    except KeyError, TypeError:
        raise ShotcallerError(f"{url} is not a Zenodo record's API URL.") from None


def _build_retry_policy(get_downloaded_bytes: Callable[[], int] = lambda: 0) -> tenacity.Retrying:
    retry_state = _RetryState(get_downloaded_bytes, get_downloaded_bytes())
    retryable_errors = (
        _TransientDownloadError,
        requests.ConnectionError,
        requests.Timeout,
        requests.exceptions.ChunkedEncodingError,
    )
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(retryable_errors),
        after=retry_state.record_failure,
        stop=lambda _: retry_state.failure_count >= ATTEMPTS,
        wait=retry_state.get_wait_seconds,
        reraise=True,
    )


def _download_remainder(url: str, partial_path: Path, *, resume: bool) -> None:
    """Append the remaining bytes of `url` to `partial_path`.

    Without `resume` (no checksum), it resumes only if the server confirms that the ETag is unchanged.
    """
    etag_path = partial_path.with_suffix(".etag")
    offset = _get_file_size(partial_path) if resume or etag_path.exists() else 0
    headers = _build_headers() | {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
        if not resume:
            headers["If-Range"] = etag_path.read_text()
    with requests.get(url, headers=headers, stream=True, timeout=STALL_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            if response.headers.get("Content-Range") == f"bytes */{offset}":
                return
            partial_path.unlink()
            raise _TransientDownloadError(f"HTTP 416: the server rejected the resume offset {offset}")
        _check_status(response)
        is_resumed = response.status_code == requests.codes.partial_content
        content_range = response.headers.get("Content-Range", "")
        if is_resumed and not re.match(f"bytes {offset}-", content_range):
            partial_path.unlink(missing_ok=True)
            raise _TransientDownloadError(
                f"Content-Range {content_range!r} does not start at the requested offset {offset}"
            )
        with partial_path.open("ab" if is_resumed else "wb") as file:
            if "ETag" in response.headers:
                etag_path.write_text(response.headers["ETag"])
            start_time, start_offset = time.monotonic(), file.tell()
            total_bytes = start_offset + int(response.headers.get("Content-Length", 0))
            for chunk in response.iter_content(1 << 16):
                file.write(chunk)
                remaining_seconds = (
                    (total_bytes - file.tell()) * (time.monotonic() - start_time) / (file.tell() - start_offset)
                )
                report_progress(
                    f"{partial_path.stem} {format_byte_count(file.tell())}"
                    + (f", {format_duration(remaining_seconds)} left" if remaining_seconds > 0 else "")
                )


def _check_status(response: requests.Response) -> None:
    if response.status_code in RETRYABLE_STATUS_CODES:
        message = f"the server returned HTTP {response.status_code}"
        raise _TransientDownloadError(message, response.headers.get("Retry-After", ""))
    response.raise_for_status()


def _describe_error(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server returned HTTP {error.response.status_code}"
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return f"the connection timed out after {STALL_SECONDS:g} s without data"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection closed before the response was complete"
    return "the server can't be reached" if isinstance(error, requests.ConnectionError) else str(error)


def matches_checksum(path: Path, checksum: str) -> bool:
    """Return whether the file `path` has `checksum`, in a format of `Download.checksum`."""
    algorithm, _, expected = checksum.partition(":")
    if algorithm == "git":
        content = path.read_bytes()
        return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() == expected
    return hash_file(path, algorithm) == expected
