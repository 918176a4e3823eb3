from pathlib import Path

import pytest

from fsl.config.encoder_registry import get_encoder_info, resolve_encoder_paths, split_encoder_name


@pytest.mark.parametrize(
    ("name", "expected_layers"),
    [("whisper-tiny", ()), ("whisper-tiny@1", (1,)), ("timm:resnet18@2-4", (2, 3, 4)), ("hf:a/b@6@1-2", (1, 2, 6))],
)
def test_layer_suffix_is_parsed(name, expected_layers):
    assert get_encoder_info(name).layers == expected_layers


@pytest.mark.parametrize(
    "part_names",
    [["logmel", "whisper-tiny@1"], ["hf:/models/c++/best"], ["hf:/models/a+b@2", "logmel", "hear:my_encoder"]],
)
def test_plus_separates_only_encoder_names(part_names):
    assert split_encoder_name("+".join(part_names)) == part_names


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("logmel@1", "have layers to select"),
        ("whisper-tiny@0", "layers are 1 to"),
        ("whisper-tiny@3-2", "ascending"),
        ("whisper-tiny@1-999999999", "layers are 1 to"),
        ("logmel+", "two different encoders"),
        ("logmel+logmel", "two different encoders"),
        ("logmel+conv4", "conv4 is trained"),
        ("logmel+whisper_tiny", "Did you mean 'whisper-tiny'"),
        ("timm/resnet18.a1_in1k", "Did you mean 'timm:resnet18.a1_in1k'"),
    ],
)
def test_invalid_name_is_rejected(name, message):
    with pytest.raises(ValueError, match=message):
        get_encoder_info(name)


def test_only_local_paths_are_resolved():
    resolved_name = resolve_encoder_paths("hf:./model@2+timm:resnet18+hf:a/b", lambda text: Path("/project") / text)
    assert resolved_name == "hf:/project/model@2+timm:resnet18+hf:a/b"
