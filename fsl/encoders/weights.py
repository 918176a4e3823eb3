"""Resolving an encoder name to its weights: a hub model, a published file, a user module or a local file."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fsl.config.encoder_registry import HEAR_MODULES_VARIABLE, EncoderInfo, get_encoder_info
from fsl.config.mix import MixConfig
from fsl.encoders import hub
from fsl.encoders.spec import UNVERIFIED, EncoderSpec, WeightFiles
from fsl.errors import ShotcallerError
from fsl.files.downloads import Download, download_file, matches_checksum
from fsl.files.hashing import FileChangedError, compute_digest, compute_files_digest, hash_required_files, list_files
from fsl.files.user_modules import check_module_allowed, find_user_module, is_allowlisted
from fsl.store.artifacts import Store

WEIGHTS_VERSION = 1
DEFAULT_SAMPLE_RATE = MixConfig().rate
OPENL3_URL = "https://github.com/marl/openl3/raw/models"
OPENL3_BYTES = 18_000_000
# Git blob ids on the `models` branch of marl/openl3, at commit c2321e8.
OPENL3_CHECKSUMS = {
    "linear_env": "git:7837407f033f3564c7e8d53fc4a4241fe160478b",
    "linear_music": "git:4e2e61beb17865481c8b8791c72eac8307e2753a",
    "mel128_env": "git:8c3dfee140f7776373841e5938a3e76c54f28942",
    "mel128_music": "git:73ff29de441865318c4b3a3f98c40763c4773e7c",
    "mel256_env": "git:34dbd7a91cdd2de6a3d6d036ac0a24d27d78e3cc",
    "mel256_music": "git:15e483646fa3d4091a463f0affbb706e6bbbb098",
}
CNN14 = Download(
    "Cnn14_16k_mAP=0.438.pth",
    "https://zenodo.org/records/3987831/files/Cnn14_16k_mAP%3D0.438.pth",
    360_000_000,
    "sha256:e2ee543a27919542c2ea03eabaa70b24dcd4e6c8e05621de6b67a94e4c5058e6",
)


def get_published_weights(info: EncoderInfo) -> Download:
    """Return the download of the official weights of `info`, an OpenL3 variant or `pann:audioset`."""
    if info.variant == "audioset":
        return CNN14
    model_name = "_".join(info.variant.split("-")[:2])
    file_name = f"openl3_audio_{model_name}-v0_4_0.h5.gz"
    return Download(file_name, f"{OPENL3_URL}/{file_name}", OPENL3_BYTES, OPENL3_CHECKSUMS[model_name])


def resolve_encoder(
    name: str,
    store: Store,
    weights: Path | None = None,
    *,
    allowed_modules: Collection[str] = (),
    sample_rate: int = DEFAULT_SAMPLE_RATE,
) -> EncoderSpec:
    """Locate and hash the weights of the encoder `name`. A missing hub model is downloaded.

    `weights` is a file or directory, and is required for published weights. `store` caches the file hashes.
    `allowed_modules` adds to the `hear:` modules that SHOTCALLER_HEAR_MODULES allows. `sample_rate` is
    `mix.rate` in Hz, for the encoders that have no rate of their own.
    """
    info = get_encoder_info(name)
    if info.parts:
        parts = [
            resolve_encoder(part, store, allowed_modules=allowed_modules, sample_rate=sample_rate)
            for part in info.parts
        ]
        return concatenate_specs(name, parts, sample_rate)
    if weights and not weights.exists():
        raise ShotcallerError(f"weights.{name} is {weights}, which does not exist.")
    mix_rate = sample_rate if info.uses_mix_rate else None
    if info.origin == "hub":
        return replace(_resolve_hub_model(name, info, store), sample_rate=mix_rate)
    if info.origin == "published":
        return _resolve_published_weights(name, info, store, weights)
    if info.path:
        return _resolve_file(name, info, store, info.path)
    if info.origin == "module":
        check_module_allowed(
            info.variant, prefix="hear", variable=HEAR_MODULES_VARIABLE, allowed_modules=allowed_modules
        )
        return _resolve_user_module(name, info, store, weights)
    return EncoderSpec(name, info, sample_rate=mix_rate)


def _resolve_hub_model(name: str, info: EncoderInfo, store: Store) -> EncoderSpec:
    model_id = hub.get_model_id(info)
    trusted = is_allowlisted(hub.TRUSTED_MODELS_VARIABLE, model_id)
    directory = hub.find_local_model(model_id, trusted=trusted) or hub.download_model(model_id, trusted=trusted)
    model_files = hub.list_model_files(directory, trusted=trusted)
    sha256, weight_files = _hash_weights(model_files, store.get_hash_cache_path(directory))
    pretraining = hub.infer_pretraining(model_id, directory)
    return EncoderSpec(name, info, directory, sha256, pretraining, trusted=trusted, weight_files=weight_files)


def _resolve_published_weights(name: str, info: EncoderInfo, store: Store, weights: Path | None) -> EncoderSpec:
    download = get_published_weights(info)
    path = weights / download.name if weights and weights.is_dir() else weights
    if path is None or not path.is_file():
        raise ShotcallerError(f"{name} needs {download.name}. Set weights.{name} to that file or to its directory.")
    if path.name.startswith("openl3_audio_") and not path.name.startswith(download.name.partition("-")[0]):
        raise ShotcallerError(f"{name} needs {download.name}, not {path.name}.")
    sha256, weight_files = _hash_weights([path], store.get_hash_cache_path(path))
    # Files in the store are verified too: 0.2.0 downloaded five of OpenL3's without a checksum.
    is_verified = download.checksum is not None and (
        download.checksum == f"sha256:{sha256}" or matches_checksum(path, download.checksum)
    )
    conversion_store = store if f"sha256:{sha256}" == CNN14.checksum else None
    pretraining = info.pretraining if is_verified else UNVERIFIED
    return EncoderSpec(
        name, info, path, sha256, pretraining, conversion_store=conversion_store, weight_files=weight_files
    )


def _resolve_file(name: str, info: EncoderInfo, store: Store, path: Path) -> EncoderSpec:
    if not path.is_file():
        raise ShotcallerError(f"encoders includes {name}, but {path} is not a file.")
    paths = [path]
    if not info.is_external:
        from fsl.encoders.onnx_model import list_onnx_files

        paths = list_onnx_files(path)
    sha256, weight_files = _hash_weights(paths, store.get_hash_cache_path(path))
    return EncoderSpec(name, info, path, sha256, info.pretraining, weight_files=weight_files)


def _resolve_user_module(name: str, info: EncoderInfo, store: Store, weights: Path | None) -> EncoderSpec:
    module = find_user_module(info.variant)
    source_paths = module.list_source_files()
    paths = source_paths + (list_files(weights) if weights else [])
    sha256, files = _hash_weights(paths, store.get_hash_cache_path((name, module.import_root, weights)))
    weight_files = files[len(source_paths) :]
    return EncoderSpec(name, info, weights, sha256, info.pretraining, user_module=module, weight_files=weight_files)


def _hash_weights(paths: list[Path], cache_path: Path) -> tuple[str, WeightFiles]:
    """Return the digest of all of `paths`, and the SHA-256 of each."""
    digest = compute_files_digest(paths, cache_path)
    hashes = hash_required_files(paths, cache_path)
    # If the digest is the same before and after, `hashes` are of the contents that it covers.
    if compute_files_digest(paths, cache_path) != digest:
        raise FileChangedError(paths[0] if len(paths) == 1 else paths[-1].parent)
    return digest, tuple(zip(paths, hashes, strict=True))


def concatenate_specs(name: str, parts: Sequence[EncoderSpec], sample_rate: int) -> EncoderSpec:
    """Return the spec of the encoder `name`, which concatenates `parts` on audio at `sample_rate` Hz."""
    hashes = [part.weights_hash for part in parts]
    return EncoderSpec(
        name,
        get_encoder_info(name),
        weights_hash=hashlib.sha256(json.dumps(hashes).encode()).hexdigest() if any(hashes) else None,
        pretraining="; ".join(dict.fromkeys(part.pretraining for part in parts if part.pretraining)) or None,
        sample_rate=sample_rate,
        parts=tuple(parts),
        weight_files=tuple(dict.fromkeys(file for part in parts for file in part.weight_files)),
    )


def write_weights(output_directory: Path, *, name: str, download: Download, scratch: Path) -> None:
    """Download the weights of the encoder `name` into the directory `scratch`, then move them to `output_directory`."""
    try:
        path = download_file(download, scratch)
    except ShotcallerError as error:
        cause = str(error).partition("\n")[0]
        raise ShotcallerError(
            f"{cause}\n{name} requires this file. Try again, or set weights.{name} to a copy."
        ) from None
    path.rename(output_directory / path.name)


def get_weights_key(download: Download) -> tuple[object, ...]:
    """Return the parts of the cache key of the artifact that holds `download`."""
    return WEIGHTS_VERSION, download.url


def obtain_encoder(
    name: str,
    store: Store,
    weights: Path | None = None,
    *,
    allowed_modules: Collection[str] = (),
    sample_rate: int = DEFAULT_SAMPLE_RATE,
) -> EncoderSpec:
    """As `resolve_encoder`, for use outside a flow: missing published weights are downloaded into `store`."""
    info = get_encoder_info(name)
    if info.parts:
        parts = [
            obtain_encoder(part, store, allowed_modules=allowed_modules, sample_rate=sample_rate) for part in info.parts
        ]
        return concatenate_specs(name, parts, sample_rate)
    if info.origin == "published" and weights is None:
        download = get_published_weights(info)
        weights = store.get_artifact_directory("weights", compute_digest("weights", *get_weights_key(download)))
        store.build_artifact(
            weights, partial(write_weights, name=name, download=download, scratch=store.get_scratch_directory(weights))
        )
    return resolve_encoder(name, store, weights, allowed_modules=allowed_modules, sample_rate=sample_rate)
