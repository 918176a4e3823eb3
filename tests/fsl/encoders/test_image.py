import numpy as np
import pytest
import torch

from fsl.encoders.base import embed_audio
from fsl.encoders.image import _load_timm_model
from fsl.encoders.spec import build_encoder
from fsl.encoders.weights import resolve_encoder
from fsl.errors import ShotcallerError
from fsl.store.artifacts import Store
from tests.helpers import generate_tone

pytestmark = pytest.mark.slow
RESNET = "timm:resnet18.a1_in1k"


def generate_clip(hertz, seconds=1, rate=16_000, seed=0):
    tone = generate_tone(hertz, seconds, rate)
    return tone + np.random.default_rng(seed).normal(0, 0.01, len(tone)).astype("f4")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("home"))


@pytest.mark.parametrize("layer_suffix", ["", "@1@4"])
def test_native_resnet_equals_timm(store, layer_suffix):
    spec = resolve_encoder(RESNET + layer_suffix, store)
    images = torch.randn(5, 1, 64, 40, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        expected = _load_timm_model(spec, spec.weights).eval()(images)
        torch.testing.assert_close(list(build_encoder(spec).network(images)), expected, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize(("rate", "seconds"), [(8_000, 5), (16_000, 1), (48_000, 0.25), (96_000, 0.02)])
def test_embedding_separates_tones_near_nyquist_frequency(store, rate, seconds):
    encoder = build_encoder(resolve_encoder(RESNET, store, sample_rate=rate))
    clips = [generate_clip(ratio * rate, seconds, rate, seed) for seed, ratio in enumerate([0.44, 0.44, 0.3])]
    first, same_tone, other_tone = embed_audio(encoder, clips)
    assert np.linalg.norm(first - same_tone) < np.linalg.norm(first - other_tone)


def test_embedding_size_is_independent_of_duration(store):
    encoder = build_encoder(resolve_encoder(RESNET, store))
    clips = [np.zeros(sample_count, "f4") for sample_count in (10, 4_000, 40_000)]
    assert len(embed_audio(encoder, clips)) == 3


def test_untagged_architecture_uses_default_weights(store):
    assert resolve_encoder("timm:resnet18", store).identity == resolve_encoder(RESNET, store).identity


def test_layers_change_identity(store):
    assert resolve_encoder(f"{RESNET}@1", store).identity != resolve_encoder(f"{RESNET}@2", store).identity


@pytest.mark.parametrize(
    ("name", "message"), [(f"{RESNET}@5", "has layers 1 to 4"), ("timm:resnett18", "Did you mean 'resnet18'")]
)
def test_invalid_model_is_rejected(store, name, message):
    with pytest.raises(ShotcallerError, match=message):
        build_encoder(resolve_encoder(name, store))


@pytest.mark.parametrize("architecture", ["test_vit", "test_convnext", "test_efficientnet"])
def test_local_timm_model_embeds_clips(store, tmp_path, architecture):
    import timm

    timm.models._hub.save_for_hf(timm.create_model(architecture), tmp_path, safe_serialization=True)
    encoder = build_encoder(resolve_encoder(f"timm:{tmp_path}", store)).eval()
    low, high = embed_audio(encoder, [generate_clip(300), generate_clip(3_000)])
    assert not np.array_equal(low, high)
