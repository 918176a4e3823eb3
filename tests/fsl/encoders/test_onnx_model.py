import hashlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from fsl.encoders.base import embed_audio
from fsl.encoders.spec import build_encoder
from fsl.encoders.weights import resolve_encoder
from fsl.errors import ShotcallerError
from fsl.store.artifacts import Store

LENGTH = 2_000
RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((LENGTH, 4), dtype=np.float32)
CLIPS = RNG.standard_normal((3, 2 * LENGTH), dtype=np.float32)


def save_model(path, input_shape=("batch", LENGTH), outputs=("scores",), sample_rate=None, **options):
    nodes = [helper.make_node("MatMul", ["audio", "weight"], ["hidden"])]
    nodes += [helper.make_node("Relu" if name == "scores" else "Neg", ["hidden"], [name]) for name in outputs]
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("audio", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(WEIGHT, "weight")],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {"sample_rate": str(sample_rate)} if sample_rate else {})
    onnx.save(model, path, **options)


def load_model(directory, options="", **model_options):
    save_model(directory / "model.onnx", **model_options)
    return build_encoder(resolve_encoder(f"onnx:{directory / 'model.onnx'}{options}", Store(directory)))


@pytest.mark.parametrize("input_shape", [("batch", LENGTH), (1, 1, LENGTH), (LENGTH,)])
def test_long_clip_is_mean_of_windows(tmp_path, input_shape):
    expected = (CLIPS.reshape(3, 2, LENGTH) @ WEIGHT).clip(min=0).mean(axis=1)
    actual = embed_audio(load_model(tmp_path, "@8000", input_shape=input_shape), CLIPS)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "outputs", "sign"), [("@8000@hidden", ["scores"], 1), ("@8000", ["scores", "embedding"], -1)]
)
def test_selected_tensor_embeds_centered_short_clip(tmp_path, options, outputs, sign):
    actual = embed_audio(load_model(tmp_path, options, outputs=outputs), CLIPS[:, :1_000])
    np.testing.assert_allclose(actual, sign * CLIPS[:, :1_000] @ WEIGHT[500:1_500], atol=1e-3)


@pytest.mark.parametrize(("options", "expected_rate"), [("", 22_050), ("@48000", 48_000)])
def test_sample_rate_in_name_overrides_metadata(tmp_path, options, expected_rate):
    assert load_model(tmp_path, options, sample_rate=22_050).rate == expected_rate


def test_weight_files_include_external_tensors(tmp_path):
    load_model(tmp_path, "@8000", save_as_external_data=True, location="tensors")
    spec = resolve_encoder(f"onnx:{tmp_path / 'model.onnx'}", Store(tmp_path))
    paths = [tmp_path / "model.onnx", tmp_path / "tensors"]
    assert spec.weight_file_hashes == {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


@pytest.mark.parametrize(
    ("options", "model_options", "message"),
    [
        ("", {}, "does not state its sample rate"),
        ("@8000@hiden", {}, "Did you mean 'hidden'"),
        ("@8000", {"outputs": ["scores", "other"]}, "has the outputs scores, other"),
        ("@8000", {"input_shape": (1, 64, LENGTH)}, "must take one float32 waveform"),
        ("@8000", {"format": "textproto"}, "can't be run as an ONNX model"),
    ],
)
def test_unusable_model_is_rejected(tmp_path, options, model_options, message):
    with pytest.raises(ShotcallerError, match=message):
        load_model(tmp_path, options, **model_options)
