"""The serializable description of an encoder, and loading an encoder from it."""

import importlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from fsl.config.encoder_registry import AUDIOSET_LABELS, EncoderInfo
from fsl.files.hashing import FileChangedError, compute_digest, verify_unchanged
from fsl.files.user_modules import UserModule
from fsl.store.artifacts import Store

if TYPE_CHECKING:
    from fsl.encoders.base import Encoder

TRAINED_WEIGHTS = "encoder.safetensors"
UNVERIFIED = "unknown: the weights are not a verified published file"
_LOAD_LOCK = threading.Lock()

# The path and SHA-256 of each weights file.
type WeightFiles = tuple[tuple[Path, str], ...]


@dataclass(frozen=True)
class EncoderSpec:
    """The picklable parameters from which a worker loads an encoder."""

    name: str
    info: EncoderInfo
    weights: Path | None = None
    weights_hash: str | None = None
    pretraining: str | None = None
    # Set only for a `hear:` encoder.
    user_module: UserModule | None = None
    # Whether this machine lets the model run its own code and load pickles.
    trusted: bool = False
    # The weights after training on the base classes. For `a+b`, the offsets and scales of its parts.
    trained: Path | None = None
    # Set only if `weights` is the verified published pickle: the store that holds its safetensors conversion.
    conversion_store: Store | None = None
    # `mix.rate` in Hz. Set only if `info.uses_mix_rate`.
    sample_rate: int | None = None
    # The encoders that `a+b` concatenates.
    parts: tuple[EncoderSpec, ...] = ()
    # The files of `weights`, with the hashes that `sha256sum` prints.
    weight_files: WeightFiles = ()

    @property
    def identity(self) -> str:
        """A digest of the code version and weights. It excludes a hub model's name and path."""
        variant = None if self.info.origin == "hub" else self.info.variant
        options = [self.info.layers, self.sample_rate, [part.identity for part in self.parts]]
        return compute_digest(self.info.module, self.info.version, variant, self.weights_hash, options)

    @property
    def weight_file_hashes(self) -> dict[str, str]:
        """The SHA-256 of each weights file that the encoder was loaded from, by absolute path."""
        return {str(path): sha256 for path, sha256 in self.weight_files}

    @property
    def warning(self) -> str | None:
        """The warning to display with this encoder's results, or None."""
        if self.parts:
            return " ".join(part.warning for part in self.parts if part.warning) or None
        if AUDIOSET_LABELS in (self.pretraining, self.info.pretraining):
            return (
                f"{self.name} was trained on AudioSet labels, which cover most everyday sounds. "
                "Its novel classes are probably not new to it."
            )
        if self.pretraining == UNVERIFIED:
            return f"{self.name} used a weights file that could not be verified as the published one."
        return None


def build_encoder(spec: EncoderSpec) -> Encoder:
    """Build a new encoder on the CPU. One that is still to be trained is initialised from torch's global generator."""
    from safetensors.torch import load_file

    from fsl.nn.torch_state import seed_global_rng

    is_untrained = spec.info.trainable and not spec.trained
    # A fixed seed gives every worker the same encoder, even if a user's module has random weights.
    with nullcontext() if is_untrained else seed_global_rng(0):
        encoder: Encoder = importlib.import_module(spec.info.module).create_encoder(spec)
    if spec.trained:
        encoder.load_state_dict(load_file(spec.trained))
    return encoder


def load_encoder(spec: EncoderSpec, device: str) -> Encoder:
    """Return the encoder of `spec`, as `load_encoders` does."""
    return load_encoders((spec,), device)[0]


def load_encoders(specs: tuple[EncoderSpec, ...], device: str) -> list[Encoder]:
    """Return the encoders on `device`, in evaluation mode. A process caches the last call's, and threads share them.

    Raises:
        FileChangedError: If one of a spec's `weight_files` has another hash before or after it is loaded.
    """
    # `lru_cache` alone lets each of a GPU worker's threads load a copy.
    with _LOAD_LOCK:
        return _load_cached_encoders(specs, device)


@lru_cache(maxsize=1)
def _load_cached_encoders(specs: tuple[EncoderSpec, ...], device: str) -> list[Encoder]:
    with verify_weights(specs):
        return [build_encoder(spec).to(device).eval() for spec in specs]


@contextmanager
def verify_weights(specs: Iterable[EncoderSpec]) -> Iterator[None]:
    """Raise `FileChangedError` unless each weights file of `specs` has its hash before and after the block."""
    try:
        with ExitStack() as stack:
            for path, sha256 in (file for spec in specs for file in spec.weight_files):
                stack.enter_context(verify_unchanged(path, sha256))
            yield
    except FileChangedError:
        # A cached encoder that reads its weights lazily may have read the changed file.
        _load_cached_encoders.cache_clear()
        raise
