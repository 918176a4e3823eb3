import gzip
import hashlib

import pytest

from fsl.config.encoder_registry import OPENL3_VARIANTS, get_encoder_info
from fsl.encoders import weights
from fsl.encoders.spec import UNVERIFIED
from fsl.encoders.weights import get_published_weights, obtain_encoder, resolve_encoder
from fsl.errors import ShotcallerError
from fsl.store.artifacts import Store

NAME = "openl3:linear-env-512"
FILE_NAME = get_published_weights(get_encoder_info(NAME)).name
CONTENT = gzip.compress(b"a valid archive of other weights")


@pytest.fixture
def mirror(file_server, monkeypatch):
    monkeypatch.setattr(weights, "OPENL3_URL", file_server.url)
    return file_server


@pytest.mark.parametrize("name", [name for name in OPENL3_VARIANTS if name.endswith("-512")])
@pytest.mark.slow
def test_download_with_wrong_blob_id_is_rejected(mirror, tmp_path, name):
    mirror.files[get_published_weights(get_encoder_info(name)).name] = CONTENT
    with pytest.raises(ShotcallerError, match="checksum mismatch"):
        obtain_encoder(name, Store(tmp_path))


@pytest.mark.slow
def test_download_with_expected_blob_id_is_verified(mirror, tmp_path, monkeypatch):
    mirror.files[FILE_NAME] = CONTENT
    blob_id = hashlib.sha1(f"blob {len(CONTENT)}\0".encode() + CONTENT).hexdigest()
    monkeypatch.setitem(weights.OPENL3_CHECKSUMS, "linear_env", f"git:{blob_id}")
    assert obtain_encoder(NAME, Store(tmp_path)).pretraining == get_encoder_info(NAME).pretraining


def test_stored_file_with_wrong_blob_id_is_unverified(tmp_path):
    store = Store(tmp_path)
    directory = store.get_artifact_directory("weights", "key")
    store.build_artifact(directory, lambda output_directory: (output_directory / FILE_NAME).write_bytes(CONTENT))
    assert resolve_encoder(NAME, store, directory).pretraining == UNVERIFIED
