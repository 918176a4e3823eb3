"""An ONNX model that takes a waveform, such as BirdNET or Perch. ONNX Runtime runs it on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fsl.config.encoder_registry import parse_onnx_options
from fsl.encoders.checkpoints import format_cause
from fsl.encoders.spec import EncoderSpec
from fsl.encoders.windows import split_windows
from fsl.errors import ShotcallerError, format_suggestion, format_truncated_list

# Sample rates in Hz, by input length and output size: BirdNET 2.4's embedding and logits, and Perch 1 and 2.
KNOWN_RATES = {(144_000, 1_024): 48_000, (144_000, 6_522): 48_000, (160_000, 1_280): 32_000, (160_000, 1_536): 32_000}
EMBEDDING_NAMES = ("embedding", "embeddings")
MIN_INPUT_LENGTH = 1_000
FATAL_LOG_LEVEL = 4


class OnnxEncoder(nn.Module):
    """Returns the tensor `output_name` of `session`, averaged over the axes between its first and its last."""

    def __init__(self, name: str, session: onnxruntime.InferenceSession, output_name: str, rate: int) -> None:
        super().__init__()
        self._name, self._session, self._output_name, self.rate = name, session, output_name, rate
        self._input = session.get_inputs()[0]

    def prepare(self, audio: Tensor) -> Tensor:
        """Map `audio` (clips, samples) to (clips, windows, samples), of the model's length if that is fixed."""
        length = self._input.shape[-1]
        if isinstance(length, int):
            return split_windows(audio.cpu(), min_length=length, max_length=length)
        return audio.cpu()[:, None]

    def forward(self, windows: Tensor) -> Tensor:
        """Map (clips, windows, samples) to (clips, dimensions)."""
        # One window at a time: many exported graphs support no other batch size, whatever their input declares.
        embeddings = np.stack([self._embed_window(window) for window in windows.flatten(0, 1).numpy()])
        return torch.from_numpy(embeddings).view(*windows.shape[:2], -1).mean(1)

    def _embed_window(self, window: NDArray[np.float32]) -> NDArray[np.float32]:
        batch = window.reshape(*[1] * (len(self._input.shape) - 1), -1)
        with _report_onnx_errors(self._name):
            output = np.atleast_1d(self._session.run([self._output_name], {self._input.name: batch})[0])
            return np.asarray(output.reshape(-1, output.shape[-1]).mean(axis=0, dtype=np.float32))


@contextmanager
def _report_onnx_errors(encoder_name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The exceptions of ONNX Runtime and of protobuf have no common base class.
        raise ShotcallerError(f"{encoder_name} can't be run as an ONNX model: {format_cause(error)}") from None


def list_onnx_files(path: Path) -> list[Path]:
    """Return `path`, and the files beside it that hold its external tensors."""
    with _report_onnx_errors(str(path)):
        model = onnx.load(path, load_external_data=False)
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return [path, *sorted({path.parent / entry.value for entry in entries if entry.key == "location"})]


def create_encoder(spec: EncoderSpec) -> OnnxEncoder:
    """Load the file `spec.weights`, with the sample rate and the tensor that `spec.name` or the model specifies."""
    assert spec.weights, "resolve_encoder sets weights for every onnx: encoder"
    rate, output_name = parse_onnx_options(spec.info.variant)
    with _report_onnx_errors(spec.name):
        model = onnx.load(spec.weights, load_external_data=False)
    output_name = _select_output(spec, model.graph, output_name)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), FATAL_LOG_LEVEL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(spec.weights.parent))
    with _report_onnx_errors(spec.name):
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    _check_waveform_input(spec.name, session)
    return OnnxEncoder(spec.name, session, output_name, rate or _infer_sample_rate(spec, session))


def _select_output(spec: EncoderSpec, graph: onnx.GraphProto, requested_name: str | None) -> str:
    """Return the name of the embedding. An intermediate tensor is added to the outputs of `graph`."""
    output_names = [output.name for output in graph.output]
    if requested_name is None:
        candidates = [name for name in output_names if name.casefold() in EMBEDDING_NAMES] or output_names
        if len(candidates) != 1:
            raise ShotcallerError(
                f"{spec.name} has the outputs {format_truncated_list(output_names)}. Select one: {spec.name}@OUTPUT"
            )
        return str(candidates[0])
    if requested_name not in output_names:
        tensor_names = [*output_names, *(name for node in reversed(graph.node) for name in node.output)]
        if requested_name not in tensor_names:
            suggestion = format_suggestion(requested_name, tensor_names)
            raise ShotcallerError(f"{spec.weights} has no tensor '{requested_name}'. {suggestion}")
        graph.output.add().name = requested_name
    return requested_name


def _check_waveform_input(encoder_name: str, session: onnxruntime.InferenceSession) -> None:
    inputs = session.get_inputs()
    if len(inputs) == 1 and inputs[0].type == "tensor(float)" and inputs[0].shape:
        *leading_sizes, length = inputs[0].shape
        is_one_channel = all(size == 1 or not isinstance(size, int) for size in leading_sizes)
        if is_one_channel and (not isinstance(length, int) or length >= MIN_INPUT_LENGTH):
            return
    actual = format_truncated_list(f"{item.name} {item.type} {item.shape}" for item in inputs)
    raise ShotcallerError(
        f"{encoder_name} must take one float32 waveform of shape (batch, samples), but takes {actual}.\n"
        "Export it with its front end, or wrap it as hear:MODULE."
    )


def _infer_sample_rate(spec: EncoderSpec, session: onnxruntime.InferenceSession) -> int:
    metadata_rate = session.get_modelmeta().custom_metadata_map.get("sample_rate", "")
    if metadata_rate.isdecimal() and int(metadata_rate):
        return int(metadata_rate)
    length = session.get_inputs()[0].shape[-1]
    for output in session.get_outputs():
        if output.shape and (rate := KNOWN_RATES.get((length, output.shape[-1]))):
            return rate
    raise ShotcallerError(f"{spec.name} does not state its sample rate. Append it in Hz, as in {spec.name}@16000")
