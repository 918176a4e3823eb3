import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fsl.config.encoder_registry import get_encoder_info
from fsl.encoders.spec import EncoderSpec, build_encoder, load_encoder
from fsl.files.hashing import FileChangedError, hash_file


def test_concurrent_threads_load_encoder_once(monkeypatch):
    built, barrier = [], threading.Barrier(2)

    def build_slowly(spec):
        built.append(spec)
        # Without a lock both threads meet here. With one, the wait times out.
        with contextlib.suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=0.5)
        return torch.nn.Identity()

    monkeypatch.setattr("fsl.encoders.spec.build_encoder", build_slowly)
    spec = EncoderSpec("loaded concurrently", get_encoder_info("logmel"))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(load_encoder, [spec] * 2, ["cpu"] * 2)
    assert built == [spec]
    assert first is second


def test_frozen_encoder_with_random_weights_is_reproducible(monkeypatch):
    monkeypatch.setattr("fsl.encoders.logmel.create_encoder", lambda spec: torch.nn.Linear(4, 4))
    spec = EncoderSpec("logmel", get_encoder_info("logmel"))
    first = build_encoder(spec)
    torch.rand(1)
    assert build_encoder(spec).weight.equal(first.weight)


def test_encoder_is_not_cached_if_weights_change_during_load(monkeypatch, tmp_path):
    (path := tmp_path / "weights").write_text("original")
    spec = EncoderSpec("edited", get_encoder_info("logmel"), path, weight_files=((path, hash_file(path)),))

    def build_from_file(spec):
        encoder = torch.nn.Identity()
        encoder.content = path.read_text()
        return encoder

    def build_after_edit(spec):
        path.write_text("edited")
        return build_from_file(spec)

    monkeypatch.setattr("fsl.encoders.spec.build_encoder", build_after_edit)
    with pytest.raises(FileChangedError):
        load_encoder(spec, "cpu")
    path.write_text("original")
    monkeypatch.setattr("fsl.encoders.spec.build_encoder", build_from_file)
    assert load_encoder(spec, "cpu").content == "original"
