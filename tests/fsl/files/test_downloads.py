"""Downloads from a local server with injected faults."""

import io
import zipfile

import numpy as np
import pytest
import requests

from fsl.errors import ShotcallerError
from fsl.files.downloads import ATTEMPTS, Download, download_file, list_record_files, matches_checksum
from tests.file_server import compute_md5_checksum
from tests.helpers import build_test_catalog, write_tones

pytestmark = pytest.mark.slow

CONTENT = np.random.default_rng(0).bytes(600_000)
FAULTS = {
    "cut": "connection closed",
    "stall": "timed out",
    "corrupt": "checksum mismatch",
    429: "HTTP 429",
    503: "HTTP 503",
}


@pytest.fixture
def download(file_server):
    file_server.files["big.bin"] = CONTENT
    return Download("big.bin", f"{file_server.url}/big.bin", len(CONTENT), compute_md5_checksum(CONTENT))


@pytest.mark.parametrize("fault", FAULTS)
def test_transient_fault_is_retried(file_server, download, tmp_path, fault):
    file_server.faults["big.bin"] = [fault]
    assert download_file(download, tmp_path).read_bytes() == CONTENT
    _, (_, resume_offset) = file_server.requests
    assert (resume_offset > 0) == (fault in ("cut", "stall"))


def inject_persistent_fault(file_server, directory, fault):
    # With one byte left, a truncated or stalled response has an empty body, so no attempt makes progress.
    (directory / "big.bin.part").write_bytes(CONTENT[:-1])
    file_server.faults["big.bin"] = [fault] * ATTEMPTS


@pytest.mark.parametrize("fault", [*FAULTS, 404])
def test_persistent_fault_error_names_cause(file_server, download, tmp_path, fault):
    inject_persistent_fault(file_server, tmp_path, fault)
    with pytest.raises(ShotcallerError, match=f"big.bin.*{FAULTS.get(fault, '404')}"):
        download_file(download, tmp_path)
    assert len(file_server.requests) == (1 if fault == 404 else ATTEMPTS)
    assert not (tmp_path / "big.bin").exists()


@pytest.mark.parametrize("fault", ["cut", "corrupt", 503, 404])
def test_download_succeeds_after_failed_call(file_server, download, tmp_path, fault):
    inject_persistent_fault(file_server, tmp_path, fault)
    with pytest.raises(ShotcallerError):
        download_file(download, tmp_path)
    file_server.faults.clear()
    assert download_file(download, tmp_path).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("partial", "faults"), [(CONTENT, []), (CONTENT + b"x", []), (CONTENT[:9], ["no-range"])], ids="abc"
)
def test_existing_partial_file_yields_correct_content(file_server, download, tmp_path, partial, faults):
    (tmp_path / "big.bin.part").write_bytes(partial)
    file_server.faults["big.bin"] = faults
    assert download_file(download, tmp_path).read_bytes() == CONTENT


def test_download_without_checksum_restarts_when_etag_changes(file_server, download, tmp_path):
    unverified_download = Download(download.name, download.url, 0)
    file_server.faults["big.bin"] = ["cut", 404]
    with pytest.raises(ShotcallerError):
        download_file(unverified_download, tmp_path)
    file_server.files["big.bin"] = CONTENT[::-1]
    assert download_file(unverified_download, tmp_path).read_bytes() == CONTENT[::-1]


def test_attempts_that_make_progress_are_not_limited(file_server, download, tmp_path):
    file_server.faults["big.bin"] = ["cut-early"] * 2 * ATTEMPTS
    assert download_file(download, tmp_path).read_bytes() == CONTENT
    assert len(file_server.requests) > ATTEMPTS


def test_progress_resets_failure_count(file_server, download, tmp_path):
    file_server.faults["big.bin"] = [*[503] * (ATTEMPTS - 1), "cut"] * 2
    assert download_file(download, tmp_path).read_bytes() == CONTENT


def test_progress_counts_again_after_checksum_mismatch(file_server, download, tmp_path):
    file_server.faults["big.bin"] = ["cut-early"] * ATTEMPTS + ["corrupt"] + ["cut-early"] * ATTEMPTS
    assert download_file(download, tmp_path).read_bytes() == CONTENT


def test_repeating_same_bytes_is_not_progress(file_server, download, tmp_path):
    file_server.faults["big.bin"] = ["no-range-cut"] * 10 * ATTEMPTS
    with pytest.raises(ShotcallerError, match="connection closed"):
        download_file(download, tmp_path)
    assert len(file_server.requests) == 1 + ATTEMPTS


def test_user_agent_is_accepted_where_default_is_rejected(file_server, download, tmp_path):
    assert requests.get(download.url, timeout=30).status_code == 403
    (listed_download,) = list_record_files(file_server.record_url)
    assert download_file(listed_download, tmp_path).read_bytes() == CONTENT


def test_git_blob_id_is_accepted_as_checksum(tmp_path):
    (tmp_path / "a").write_text("hello\n")
    assert matches_checksum(tmp_path / "a", "git:ce013625030ba8dba906f756967f9e9ca394464a")


@pytest.fixture
def esc50_overrides(file_server, tmp_path):
    archive_buffer, table = io.BytesIO(), ["filename,fold,target,category,esc10,src_file,take"]
    with zipfile.ZipFile(archive_buffer, "w") as archive:
        for index, path in enumerate(sorted(write_tones(tmp_path / "tones", files=8).glob("*/*.wav"))):
            archive.write(path, f"ESC-50-master/audio/{index}.wav")
            table.append(f"{index}.wav,{index % 5 + 1},0,{path.parent.name},False,{index // 2},A")
        archive.writestr("ESC-50-master/meta/esc50.csv", "\n".join(table))
    file_server.files["master.zip"] = archive_buffer.getvalue()
    return [f"source.url={file_server.url}/master.zip"]


def test_esc50_is_downloaded_once(esc50_overrides, file_server, tmp_path):
    for _ in range(2):
        catalog, _ = build_test_catalog(tmp_path / "home", esc50_overrides, "esc50")
    assert (len(file_server.requests), len(catalog)) == (1, 32)


def test_esc50_clips_of_recording_share_split(esc50_overrides, tmp_path):
    catalog, _ = build_test_catalog(tmp_path / "home", esc50_overrides, "esc50")
    assert catalog.groupby("recording").split.agg(["size", "nunique"]).drop_duplicates().to_numpy().tolist() == [[2, 1]]
