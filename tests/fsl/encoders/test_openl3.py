"""OpenL3 against the real package. `openl3_expected.npz` is what openl3 0.4.2 returned with seeded random weights."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.openl3 import embed_with_package, install_package
from benchmarks.openl3_random_weights import generate_signals, write_weights
from fsl.encoders.base import embed_audio
from fsl.encoders.openl3 import OpenL3
from fsl.encoders.spec import load_encoder
from fsl.encoders.weights import resolve_encoder
from fsl.errors import ShotcallerError
from fsl.nn.torch_state import seed_global_rng
from fsl.sources.decoded_cache import DECODED_CACHE_KIND
from fsl.store.artifacts import Store
from tests.helpers import SMALLEST_OVERRIDES, TEST_DATA, make_tiny_overrides, run_pipeline_in_process

pytestmark = pytest.mark.slow

EXPECTED = np.load(TEST_DATA / "openl3_expected.npz")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("openl3") / "stand_in.h5")


@pytest.mark.parametrize("size", [512, 6144])
@pytest.mark.parametrize("bands", ["mel256", "mel128", "linear"])
def test_variant_matches_reference_package(weights, tmp_path, bands, size):
    encoder = load_encoder(resolve_encoder(f"openl3:{bands}-music-{size}", Store(tmp_path), weights), "cpu")
    with torch.no_grad():
        direct = encoder(encoder.prepare(torch.from_numpy(generate_signals())))
    for embeddings in (embed_audio(encoder, generate_signals()), direct):
        np.testing.assert_allclose(embeddings, EXPECTED[f"{bands}_{size}"], rtol=0, atol=1e-3)


with seed_global_rng(0):
    NETWORK = OpenL3().eval()


@settings(max_examples=15)
@given(st.integers(8, 70), st.integers(8, 70))
def test_winograd_equals_direct_convolution_at_any_size(rows, columns):
    maps = torch.randn(2, 1, rows, columns, generator=torch.Generator().manual_seed(rows))
    with torch.inference_mode():
        torch.testing.assert_close(NETWORK._winograd(maps), NETWORK.convolve_directly(maps), rtol=0, atol=1e-5)


def test_run_warns_of_unverified_weights(weights, sounds, tmp_path):
    (tmp_path / "openl3_audio_mel128_env-v0_4_0.h5.gz").write_bytes(gzip.compress(weights.read_bytes(), 1))
    name = "openl3:mel128-env-512"
    run = run_pipeline_in_process(
        tmp_path / "home",
        make_tiny_overrides(sounds, *SMALLEST_OVERRIDES, f"encoders={name}", f"weights.{name}={tmp_path}"),
    )
    assert run.record["encoders"][name]["dimensions"] == 512
    assert run.cautions == [f"{name} used a weights file that could not be verified as the published one."]


def test_checksum_mismatch_stops_run_before_decoding(sounds, file_server, tmp_path, monkeypatch):
    monkeypatch.setattr("fsl.encoders.weights.OPENL3_URL", file_server.url)
    file_server.files["openl3_audio_mel256_music-v0_4_0.h5.gz"] = gzip.compress(b"other weights")
    with pytest.raises(ShotcallerError, match=r"(?s)checksum mismatch.*set weights\.openl3"):
        run_pipeline_in_process(tmp_path, make_tiny_overrides(sounds, "encoders=openl3"))
    assert not (tmp_path / "store" / DECODED_CACHE_KIND).exists()


def test_truncated_weights_are_rejected(weights, tmp_path):
    (tmp_path / "truncated.h5").write_bytes(weights.read_bytes()[:100_000])
    with pytest.raises(ShotcallerError, match="damaged"):
        load_encoder(resolve_encoder("openl3", Store(tmp_path), tmp_path / "truncated.h5"), "cpu")


@pytest.mark.skipif("SHOTCALLER_TEST_OPENL3" not in os.environ, reason="opt-in: set it to the official weight file")
@pytest.mark.parametrize("sample_count", [30_000, 48_000, 100_000])
def test_official_weights_match_reference_package(tmp_path, sample_count):
    official = Path(os.environ["SHOTCALLER_TEST_OPENL3"])
    install_package()
    clips = np.tile(generate_signals(), 3)[:, :sample_count]
    window_embeddings, _ = embed_with_package(official, clips, [4])
    expected = window_embeddings.reshape(len(clips), -1, 512).mean(axis=1)
    encoder = load_encoder(resolve_encoder("openl3", Store(tmp_path), official), "cpu")
    np.testing.assert_allclose(embed_audio(encoder, clips), expected, rtol=0, atol=1e-3)
