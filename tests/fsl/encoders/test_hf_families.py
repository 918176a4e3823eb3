"""Small models with random weights, in the classes or the checkpoint layouts of the published ones."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from fsl.encoders.base import embed_audio
from fsl.encoders.spec import build_encoder
from fsl.encoders.spectrogram import KaldiLogMel
from fsl.encoders.weights import resolve_encoder
from fsl.errors import ShotcallerError
from fsl.nn.torch_state import seed_global_rng
from fsl.store.artifacts import Store

pytestmark = pytest.mark.slow
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
WIDTH = 8


@pytest.fixture(autouse=True)
def seed_weights():
    with seed_global_rng(0):
        yield


def generate_clips(sample_count, clip_count=2):
    return np.random.default_rng(0).normal(0, 0.1, (clip_count, sample_count)).astype("f4")


def load_model(directory, options=""):
    return build_encoder(resolve_encoder(f"hf:{directory}{options}", Store(directory))).eval()


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_ast(directory, frame_count):
    model = transformers.ASTModel(transformers.ASTConfig(**SIZES, max_length=frame_count)).eval()
    torch.nn.init.normal_(model.embeddings.position_embeddings)
    model.save_pretrained(directory)
    (extractor := transformers.ASTFeatureExtractor(max_length=frame_count)).save_pretrained(directory)
    return model, extractor


def test_ast_equals_model_whose_input_has_the_clip_length(tmp_path):
    model, _ = save_ast(tmp_path / "long", 300)
    reference, extractor = save_ast(tmp_path / "short", 98)
    state = model.state_dict()
    special, patches = state["embeddings.position_embeddings"].tensor_split([2], dim=1)
    positions = torch.cat([special, patches.view(1, 12, 29, -1)[:, :, :9].flatten(1, 2)], dim=1)
    reference.load_state_dict(state | {"embeddings.position_embeddings": positions})
    clips = generate_clips(16_000)
    inputs = extractor(list(clips), sampling_rate=16_000, return_tensors="pt")
    expected = reference(**inputs, output_hidden_states=True).hidden_states[1][:, 2:].mean(1).detach()
    np.testing.assert_allclose(embed_audio(load_model(tmp_path / "long", "@1"), clips), expected, atol=1e-4)


def test_ast_version_one_still_averages_over_padding(tmp_path):
    model, extractor = save_ast(tmp_path, 300)
    spec, clips = resolve_encoder(f"hf:{tmp_path}@2", Store(tmp_path)), generate_clips(16_000)
    encoder = build_encoder(replace(spec, info=replace(spec.info, version=1))).eval()
    inputs = extractor(list(clips), sampling_rate=16_000, return_tensors="pt")
    expected = model(**inputs, output_hidden_states=True).hidden_states[2].mean(1).detach()
    np.testing.assert_allclose(embed_audio(encoder, clips), expected, atol=1e-4)


@pytest.mark.parametrize(("is_fused", "seconds"), [(True, 1), (False, 11)])
def test_clap_embedding_is_deterministic(tmp_path, is_fused, seconds):
    sizes = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    config = transformers.ClapAudioConfig(**sizes, enable_fusion=is_fused, fusion_type="aff_2d")
    transformers.ClapAudioModelWithProjection(config).save_pretrained(tmp_path)
    transformers.ClapFeatureExtractor(truncation="fusion" if is_fused else "rand_trunc").save_pretrained(tmp_path)
    encoder, clip = load_model(tmp_path), generate_clips(48_000 * seconds)[0]
    np.testing.assert_allclose(*embed_audio(encoder, [clip, clip]), atol=1e-6)


@pytest.mark.parametrize("channel_count", [1, 2])
def test_encodec_returns_statistics_of_latents(tmp_path, channel_count):
    config = transformers.EncodecConfig(audio_channels=channel_count, hidden_size=4, num_filters=2, codebook_size=4)
    (model := transformers.EncodecModel(config).eval()).save_pretrained(tmp_path)
    transformers.EncodecFeatureExtractor(feature_size=channel_count).save_pretrained(tmp_path)
    clips = generate_clips(6_000)
    expected = model.encoder(torch.from_numpy(clips)[:, None].repeat(1, channel_count, 1)).mean(2).detach()
    np.testing.assert_allclose(embed_audio(load_model(tmp_path), clips)[:, :4], expected, atol=1e-5)


@pytest.fixture
def mert_directory(tmp_path):
    config = transformers.HubertConfig(**SIZES, conv_dim=[4] * 7)
    for directory in (tmp_path / "hubert", tmp_path / "mert"):
        with seed_global_rng(0):
            transformers.HubertModel(config).save_pretrained(directory)
        transformers.Wav2Vec2FeatureExtractor(sampling_rate=24_000).save_pretrained(directory)
    update_config(directory, model_type="mert_model", architectures=["MERTModel"], auto_map={"AutoModel": "a.MERT"})
    return directory


def test_mert_runs_as_hubert(mert_directory):
    actual, expected = (
        embed_audio(load_model(mert_directory.with_name(name)), generate_clips(6_000)) for name in ("mert", "hubert")
    )
    np.testing.assert_array_equal(actual, expected)


def test_mert_with_constant_q_features_is_rejected(mert_directory):
    update_config(mert_directory, feature_extractor_cqt=True)
    with pytest.raises(ShotcallerError, match="sets feature_extractor_cqt"):
        load_model(mert_directory)


def test_kaldi_bands_equal_ast_feature_extractor():
    clips, extractor = generate_clips(16_000), transformers.ASTFeatureExtractor(max_length=98, do_normalize=False)
    expected = extractor(list(clips), sampling_rate=16_000, return_tensors="pt").input_values
    np.testing.assert_allclose(KaldiLogMel(16_000, 128)(torch.from_numpy(clips)).mT, expected, atol=0.02)


def list_stem_shapes(family):
    if family == "EAT":
        shapes = {"extra_tokens": (1, 1, WIDTH), "fixed_positional_encoder.positions": (1, 8 * 8, WIDTH)}
        shapes |= {"pre_norm.weight": (WIDTH,), "pre_norm.bias": (WIDTH,)}
        return shapes | {"local_encoder.proj.weight": (WIDTH, 1, 16, 16), "local_encoder.proj.bias": (WIDTH,)}
    shapes = {"patch_embed.proj.weight": (WIDTH, 1, 16, 16), "patch_embed.proj.bias": (WIDTH,)}
    if family == "BirdMAE":
        return shapes | {"cls_token": (1, 1, WIDTH), "pos_embed": (1, 1 + 8 * 8, WIDTH)}
    batch_norm = "init_bn" if family == "Ced" else "init_bn.1"
    shapes |= {f"{batch_norm}.{name}": (64,) for name in ("weight", "bias", "running_mean", "running_var")}
    if family == "Ced":
        return shapes | {"time_pos_embed": (1, WIDTH, 1, 8), "freq_pos_embed": (1, WIDTH, 4, 1)}
    shapes |= {"time_pos_embed": (1, WIDTH, 1, 32), "freq_pos_embed": (1, WIDTH, 1, 1)}
    return shapes | {"patch_embed.proj.weight": (WIDTH, 1, 64, 4)}


def save_patch_transformer(directory, family):
    """Write a checkpoint of two blocks, whose position table covers 1.28 s."""
    from timm.models.vision_transformer import Block

    state = {name: torch.rand(shape) + 0.1 for name, shape in list_stem_shapes(family).items()}
    blocks = torch.nn.Sequential(*(Block(WIDTH, 2, qkv_bias=True) for _ in range(2)))
    state |= blocks.state_dict(prefix="blocks.")
    prefix = {"EAT": "model.", "BirdMAE": ""}.get(family, "encoder.")
    save_file({prefix + name: value for name, value in state.items()}, directory / "model.safetensors")
    sizes = {"depth": 2, "num_heads": 2, "patch_size": [64, 4] if family == "Dasheng" else 16}
    config = {"encoder_kwargs": sizes} if family == "Dasheng" else sizes
    (directory / "config.json").write_text(json.dumps({"architectures": [f"{family}Model"], **config}))


@pytest.mark.parametrize("family", ["Ced", "Dasheng", "EAT", "BirdMAE"])
def test_patch_transformer_embeds_long_clip_as_mean_of_windows(tmp_path, family):
    save_patch_transformer(tmp_path, family)
    encoder = load_model(tmp_path)
    windows = generate_clips(encoder.rate * 128 // 100)
    first, second, whole, _ = embed_audio(encoder, [*windows, windows.ravel(), windows[0, :100]])
    assert not np.allclose(first, second, rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(whole, (first + second) / 2, rtol=1e-4, atol=1e-4)


def test_patch_transformer_with_unsupported_option_is_rejected(tmp_path):
    save_patch_transformer(tmp_path, "EAT")
    update_config(tmp_path, layer_norm_first=True)
    with pytest.raises(ShotcallerError, match="layer_norm_first=True, but only False"):
        load_model(tmp_path)
