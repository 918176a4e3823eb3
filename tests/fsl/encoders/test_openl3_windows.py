import numpy as np
import pytest
import torch

from benchmarks.openl3_random_weights import generate_signals, write_weights
from fsl.encoders.base import embed_audio
from fsl.encoders.openl3 import RATE, WindowedSpectrogram
from fsl.encoders.spec import build_encoder
from fsl.encoders.weights import resolve_encoder
from fsl.store.artifacts import Store


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("openl3")
    weights = write_weights(directory / "random.h5")
    return build_encoder(resolve_encoder("openl3:mel128-music-6144", Store(directory), weights)).eval()


@pytest.mark.parametrize(
    ("sample_count", "expected"), [(100, 1), (48_000, 1), (48_001, 2), (52_800, 2), (52_801, 3), (240_000, 41)]
)
def test_window_count_matches_package(sample_count, expected):
    assert WindowedSpectrogram("linear")(torch.zeros(1, sample_count)).shape == (1, expected, 257, 197)


@pytest.mark.parametrize(("sample_count", "window_starts"), [(30_000, [0]), (55_000, [0, 4_800, 9_600])])
@pytest.mark.slow
def test_embedding_is_mean_of_zero_padded_windows(encoder, sample_count, window_starts):
    clips = np.stack([generate_signals()[:2].ravel(), generate_signals()[2:4].ravel()])[:, :sample_count]
    padded_clips = np.pad(clips, ((0, 0), (0, RATE)))
    expected = np.mean([embed_audio(encoder, padded_clips[:, start : start + RATE]) for start in window_starts], axis=0)
    assert expected.shape == (2, 6_144)
    np.testing.assert_allclose(embed_audio(encoder, clips), expected, rtol=0, atol=1e-4)
