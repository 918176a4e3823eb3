"""Loading CNN14 checkpoints."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fsl.config.encoder_registry import get_encoder_info
from fsl.encoders import weights
from fsl.encoders.spec import EncoderSpec, build_encoder
from fsl.encoders.weights import resolve_encoder
from fsl.errors import ShotcallerError
from fsl.files.hashing import hash_file
from fsl.store.artifacts import Store


class ExecutablePickle:
    def __reduce__(self):
        return print, ("this pickle ran",)


@pytest.fixture(scope="module")
def state():
    return build_encoder(EncoderSpec("pann", get_encoder_info("pann"))).state_dict()


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "checkpoint.pth"


def resolve_checkpoint(path):
    return resolve_encoder("pann:audioset", Store(path.parent), path)


def set_published_checksum(monkeypatch, path):
    monkeypatch.setattr(weights, "CNN14", replace(weights.CNN14, checksum=f"sha256:{hash_file(path)}"))


@pytest.mark.slow
def test_pann_loads_checkpoint_weights(state, checkpoint_path):
    unused_tensors = {"fc_audioset.weight": torch.zeros(527, 2_048), "logmel_extractor.melW": torch.zeros(257, 64)}
    torch.save({"model": state | unused_tensors, "sampler": np.arange(3)}, checkpoint_path)
    encoder = build_encoder(resolve_checkpoint(checkpoint_path))
    assert encoder.conv_block6.conv2.weight.equal(state["conv_block6.conv2.weight"])


def test_checkpoint_warning_names_audioset_labels(checkpoint_path):
    checkpoint_path.write_bytes(b"unverified content")
    assert "AudioSet labels" in resolve_checkpoint(checkpoint_path).warning


@pytest.mark.slow
def test_zip_checkpoint_code_is_not_executed(checkpoint_path, capsys):
    torch.save({"model": ExecutablePickle()}, checkpoint_path)
    with pytest.raises(ShotcallerError, match="not the published"):
        build_encoder(resolve_checkpoint(checkpoint_path))
    assert "this pickle ran" not in capsys.readouterr().out


@pytest.mark.slow
def test_verified_pre_zip_checkpoint_is_converted_once(state, checkpoint_path, monkeypatch):
    torch.save({"model": state, "sampler": np.arange(3)}, checkpoint_path, _use_new_zipfile_serialization=False)
    set_published_checksum(monkeypatch, checkpoint_path)
    spec = resolve_checkpoint(checkpoint_path)
    build_encoder(spec)
    checkpoint_path.unlink()
    assert build_encoder(spec).fc1.weight.equal(state["fc1.weight"])


@pytest.mark.slow
@pytest.mark.parametrize("replaced_after_verification", [False, True])
def test_unverified_pre_zip_checkpoint_is_not_unpickled(
    checkpoint_path, monkeypatch, capsys, replaced_after_verification
):
    checkpoint_path.write_bytes(b"verified content")
    if replaced_after_verification:
        set_published_checksum(monkeypatch, checkpoint_path)
    spec = resolve_checkpoint(checkpoint_path)
    torch.save({"model": ExecutablePickle()}, checkpoint_path, _use_new_zipfile_serialization=False)
    with pytest.raises(ShotcallerError, match=r"not the published|checksum mismatch"):
        build_encoder(spec)
    assert "this pickle ran" not in capsys.readouterr().out
