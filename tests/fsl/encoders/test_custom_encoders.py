"""`hf:` and `hear:` encoders."""

import json
import re
import sys
import types

import numpy as np
import pytest
import torch
import transformers

from fsl.config.loading import load_experiment
from fsl.encoders.base import embed_audio
from fsl.encoders.profile import profile_encoder
from fsl.encoders.spec import build_encoder, load_encoder
from fsl.encoders.weights import obtain_encoder, resolve_encoder
from fsl.errors import ShotcallerError
from fsl.nn.torch_state import seed_global_rng
from fsl.store.artifacts import Store
from tests.helpers import (
    REPOSITORY,
    SMALLEST_OVERRIDES,
    format_set_options,
    generate_tone,
    get_computed_counts,
    make_tiny_overrides,
    run_cli,
    run_pipeline_in_process,
)

DOCUMENTED_MODULE = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/encoders.md").read_text(), re.S)[1]


def compute_embeddings(name, home):
    spec = resolve_encoder(name, Store(home))
    encoder = build_encoder(spec).eval()
    clips = [generate_tone(hertz, 1, encoder.rate) for hertz in (300, 900, 2_700)]
    batch_embeddings = embed_audio(encoder, clips)
    np.testing.assert_allclose(embed_audio(encoder, clips[1:2])[0], batch_embeddings[1], atol=2e-3, rtol=1e-3)
    assert not np.allclose(batch_embeddings[0], batch_embeddings[1])
    return spec, batch_embeddings


@seed_global_rng(0)
def save_small_ast(directory):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ASTConfig(**sizes, max_length=100, num_labels=527)
    (model := transformers.ASTForAudioClassification(config)).save_pretrained(directory)
    transformers.ASTFeatureExtractor(max_length=100).save_pretrained(directory)
    return model


@pytest.mark.parametrize(
    ("name", "dimensions", "pretraining"),
    [("hf:openai/whisper-tiny", 4 * 384, "speech"), ("hf:facebook/wav2vec2-base-960h", 6 * 768, "LibriSpeech")],
)
@pytest.mark.slow
def test_hub_model_returns_expected_dimensions(tmp_path, name, dimensions, pretraining):
    spec, embeddings = compute_embeddings(name, tmp_path)
    assert embeddings.shape == (3, dimensions)
    assert pretraining in spec.pretraining
    assert spec.warning is None


@pytest.mark.slow
def test_model_directory_is_relative_to_config_file(tmp_path):
    save_small_ast(tmp_path / "model")
    (tmp_path / "a.toml").write_text('preset = "demo"\nencoders = ["hf:model"]')
    _, embeddings = compute_embeddings(load_experiment(tmp_path / "a.toml").encoders[0], tmp_path)
    assert embeddings.shape == (3, 32)


@pytest.mark.slow
def test_model_with_audioset_labels_has_warning(tmp_path):
    save_small_ast(tmp_path / "model")
    assert "AudioSet labels" in resolve_encoder(f"hf:{tmp_path / 'model'}", Store(tmp_path)).warning


@pytest.mark.slow
def test_clap_returns_projected_audio_embedding(tmp_path):
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 9}
    audio = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    config = transformers.ClapConfig(text_config=text, audio_config=audio, projection_dim=24)
    with seed_global_rng(0):
        transformers.ClapModel(config).save_pretrained(tmp_path / "clap")
    transformers.ClapFeatureExtractor(truncation="rand_trunc").save_pretrained(tmp_path / "clap")
    assert compute_embeddings(f"hf:{tmp_path / 'clap'}", tmp_path)[1].shape == (3, 24)


@pytest.mark.slow
def test_pickle_weights_equal_safetensors(tmp_path):
    torch.save(save_small_ast(directory := tmp_path / "model").state_dict(), directory / "pytorch_model.bin")
    _, expected = compute_embeddings(f"hf:{directory}", tmp_path)
    (directory / "model.safetensors").unlink()
    np.testing.assert_array_equal(compute_embeddings(f"hf:{directory}", tmp_path)[1], expected)


@pytest.mark.parametrize("model_type", ["audio-spectrogram-transformer", "ced"])
@pytest.mark.slow
def test_pickle_with_objects_is_rejected(tmp_path, model_type):
    state = save_small_ast(directory := tmp_path / "model").state_dict()
    torch.save({**state, "directory": tmp_path}, directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"model_type": model_type}))
    with pytest.raises(ShotcallerError, match=r"(?i)pickl"):
        compute_embeddings(f"hf:{directory}", tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "custom", "auto_map": {"AutoConfig": "own.Config"}}, "needs to run its own code"),
        ({"num_hidden_layers": 3}, "lacks .* of its weights"),
    ],
)
@pytest.mark.slow
def test_invalid_model_is_rejected_without_executing_its_code(tmp_path, change, message):
    save_small_ast(directory := tmp_path / "model")
    (directory / "config.json").write_text(json.dumps(json.loads((directory / "config.json").read_text()) | change))
    (directory / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ShotcallerError, match=message):
        compute_embeddings(f"hf:{directory}", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def module_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "my_encoder.py"
    path.write_text(DOCUMENTED_MODULE)
    return path


def test_documented_module_runs_from_command_line(module_path, sounds, server_env, tmp_path, monkeypatch):
    overrides = make_tiny_overrides(sounds, *SMALLEST_OVERRIDES, "encoders=hear:my_encoder")
    options = ["--home", tmp_path, "--workers", 1, *format_set_options(overrides)]
    result = run_cli("run", "folder", *options, env=server_env, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    monkeypatch.setenv("SHOTCALLER_HEAR_MODULES", "other, my_encoder")
    assert get_computed_counts(run_pipeline_in_process(tmp_path, overrides)) == {}


def test_module_outside_allowlist_is_rejected(module_path, tmp_path):
    with pytest.raises(ShotcallerError, match="SHOTCALLER_HEAR_MODULES=my_encoder"):
        resolve_encoder("hear:my_encoder", Store(tmp_path), allowed_modules=["other"])


def embed_with_module(home):
    spec = obtain_encoder("hear:my_encoder", Store(home), allowed_modules=["my_encoder"])
    return spec, embed_audio(load_encoder(spec, "cpu"), [generate_tone(seconds=1)])


def test_module_edit_takes_effect_in_same_process(module_path, tmp_path):
    original_spec, _ = embed_with_module(tmp_path)
    module_path.write_text(DOCUMENTED_MODULE + "\nget_scene_embeddings = lambda audio, model: audio[:, :3]\n")
    edited_spec, embeddings = embed_with_module(tmp_path)
    assert edited_spec.identity != original_spec.identity
    assert embeddings.shape == (1, 3)


def test_error_inside_library_call_names_module_line(module_path, tmp_path):
    source = DOCUMENTED_MODULE + "get_scene_embeddings = lambda audio, model: torch.nn.Linear(3, 3)(audio)\n"
    module_path.write_text(source)
    with pytest.raises(ShotcallerError, match=rf"my_encoder\.py, line {source.count('\n')}: RuntimeError"):
        embed_with_module(tmp_path)


TENSORFLOW_MODULE = """
import tensorflow as tf

class Model({base_class}):
    sample_rate = 16_000

load_model = Model

def get_scene_embeddings(audio, model):
    assert isinstance(audio, tf.Tensor)
    return audio[:, :3]
"""


@pytest.mark.parametrize("base_class", ["tf.Module", "object"])
def test_tensorflow_module_receives_tensorflow_tensors(module_path, tmp_path, monkeypatch, base_class):
    # TensorFlow is not a dependency, so a stub provides the three names that are used.
    tensorflow = types.ModuleType("tensorflow")
    tensorflow.Module = type("Module", (), {"__module__": "tensorflow.python.module.module"})
    tensorflow.Tensor = type("Tensor", (np.ndarray,), {})
    tensorflow.convert_to_tensor = lambda array: array.view(tensorflow.Tensor)
    monkeypatch.setitem(sys.modules, "tensorflow", tensorflow)
    module_path.write_text(TENSORFLOW_MODULE.format(base_class=base_class))
    np.testing.assert_array_equal(embed_with_module(tmp_path)[1][0], generate_tone()[:3])


class LinearEncoder(torch.nn.Module):
    """Adds `offset` to its input, and raises an out-of-memory error above `max_batch_size` clips."""

    rate = 16_000

    def __init__(self, offset=0.0, max_batch_size=1_000):
        super().__init__()
        with seed_global_rng(0):
            self.layer, self.offset, self.max_batch_size = torch.nn.Linear(64, 64), offset, max_batch_size

    def prepare(self, audio):
        if len(audio) > self.max_batch_size:
            raise torch.OutOfMemoryError
        return audio[:, :64] + self.offset

    def forward(self, inputs):
        return self.layer(inputs)


CLIPS = list(np.random.default_rng(0).standard_normal((50, 16_000), dtype=np.float32))


@pytest.mark.parametrize(("offset", "expected"), [(0, "bfloat16"), (500, "float32")])
def test_auto_precision_selects_bfloat16_only_if_accurate(monkeypatch, offset, expected):
    monkeypatch.setattr("fsl.encoders.profile.has_bfloat16", lambda device: True)
    assert profile_encoder(LinearEncoder(offset), CLIPS, device="cpu", precision="auto")["precision"] == expected


def test_batch_size_is_reduced_after_out_of_memory_error():
    expected = embed_audio(LinearEncoder(), CLIPS)
    np.testing.assert_allclose(embed_audio(LinearEncoder(max_batch_size=3), CLIPS), expected, atol=1e-5)


def test_out_of_memory_with_single_clip_is_reported():
    with pytest.raises(ShotcallerError, match="does not fit"):
        embed_audio(LinearEncoder(max_batch_size=0), CLIPS)
