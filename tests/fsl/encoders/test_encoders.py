"""The built-in encoders against their reference implementations."""

import librosa
import numpy as np
import pytest
import torch

from fsl.encoders.base import embed_audio
from fsl.encoders.profile import compute_standardized_cosines
from fsl.encoders.spec import load_encoder
from fsl.encoders.spectrogram import LogMel
from fsl.encoders.weights import resolve_encoder
from fsl.store.artifacts import Store
from fsl.store.sharded_array import ShardedArray, write_shard
from tests.helpers import generate_tone

CLIPS = [generate_tone(300 * k, 1) + np.random.default_rng(k).normal(0, 0.01, 16_000).astype("f4") for k in range(1, 6)]


def test_log_mel_equals_librosa():
    options = {
        "sr": 16_000,
        "n_fft": 1024,
        "win_length": 400,
        "hop_length": 160,
        "n_mels": 64,
        "pad_mode": "reflect",
    }
    expected = librosa.power_to_db(librosa.feature.melspectrogram(y=CLIPS[0], **options), top_db=None)
    np.testing.assert_allclose(LogMel()(torch.from_numpy(CLIPS[0])[None])[0], expected, atol=0.01)


@pytest.mark.slow
def test_whisper_equals_transformers_model_truncated_to_fifty_positions(tmp_path):
    from transformers import WhisperFeatureExtractor, WhisperModel

    spec = resolve_encoder("whisper-tiny", Store(tmp_path))
    reference = WhisperModel.from_pretrained(spec.weights).encoder
    reference.config.max_source_positions = 50
    reference.embed_positions = torch.nn.Embedding.from_pretrained(reference.embed_positions.weight[:50])
    extractor = WhisperFeatureExtractor.from_pretrained(spec.weights)
    inputs = extractor(CLIPS, sampling_rate=16_000, max_length=16_000, return_tensors="pt").input_features
    with torch.no_grad():
        layers = reference(inputs, output_hidden_states=True).hidden_states[1:]
    expected = torch.cat([layer.mean(1) for layer in layers], dim=1)
    np.testing.assert_allclose(embed_audio(load_encoder(spec, "cpu"), CLIPS), expected, atol=2e-3)


def test_standardized_cosine_detects_error_below_common_offset():
    rng = np.random.default_rng(0)
    reference_embeddings = 100 + rng.normal(size=(50, 64))
    perturbed = reference_embeddings + rng.normal(size=reference_embeddings.shape)
    assert np.linalg.norm(perturbed - reference_embeddings) < 0.02 * np.linalg.norm(reference_embeddings)
    assert compute_standardized_cosines(reference_embeddings, perturbed).max() < 0.9
    assert compute_standardized_cosines(reference_embeddings, reference_embeddings) == pytest.approx(1)


@pytest.mark.parametrize("in_memory_bytes", [0, 2**20])
def test_sharded_array_is_indexed_by_clip_id(tmp_path, monkeypatch, in_memory_bytes):
    monkeypatch.setattr("fsl.store.sharded_array.IN_MEMORY_BYTES", in_memory_bytes)
    for name, ids in (("a", [50, 70]), ("b", [10, 30, 20])):
        (tmp_path / name).mkdir()
        write_shard(tmp_path / name, np.array(ids), np.multiply.outer(ids, np.ones((2, 3))).astype("f2"))
    vectors, clip_ids = ShardedArray([tmp_path / "a", tmp_path / "b"]), np.array([[20, 70], [20, 10]])
    np.testing.assert_array_equal(vectors.take_rows(clip_ids), np.multiply.outer(clip_ids, np.ones((2, 3))))
    with pytest.raises(KeyError):
        vectors.take_rows(np.array([11]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logmel", "conv4", "pann", "whisper-tiny@1", "resnet18+texture"])
def test_encoder_embeds_clip_of_twenty_milliseconds(tmp_path, name):
    encoder = load_encoder(resolve_encoder(name, Store(tmp_path)), "cpu")
    assert embed_audio(encoder, [CLIPS[0][:320]]).size > 0
