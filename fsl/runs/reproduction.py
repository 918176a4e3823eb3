"""Using a run away from the home that made it: its absent artifacts, and what differs when it is reproduced."""

import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from fsl.config.loading import locate_config
from fsl.errors import ShotcallerError
from fsl.runs import RECORD_FILE, Run
from fsl.runs.record import EncoderRecord
from fsl.store import schemas
from fsl.store.artifacts import matches_manifest


def get_original_home(run: Run) -> Path:
    """Return the home in which `run` was published. It differs from `run.home` after a copy or a move."""
    # `run.record` validates the file, but replaces the stored path with the current one.
    stored_path = run.record and json.loads((run.path / RECORD_FILE).read_bytes()).get("path", run.path)
    return Path(stored_path).parent.parent


def is_copied_run(run: Run) -> bool:
    """Return whether `run` was published in another home than the one that it is opened in."""
    return get_original_home(run).resolve() != run.home.resolve()


def locate_artifact(run: Run, artifact_name: str) -> Path:
    """Return the directory of `run`'s artifact `kind/key`, or raise an error that says why it is absent."""
    directory = run.home / "store" / artifact_name
    if matches_manifest(directory):
        return directory
    cause = (
        f"was made in the home {get_original_home(run)}, and its models and embeddings are not in {run.home}"
        if is_copied_run(run)
        else f"has no models or embeddings in {run.home}: they were pruned, or the run was copied without them"
    )
    raise ShotcallerError(f"The run {run.id} {cause}.\nRebuild them: shotcaller run {shlex.quote(str(run.path))}")


def find_original_run(experiment_name: str, home: Path) -> Run | None:
    """Return the run that `experiment_name` reproduces, or None unless it is a run's directory."""
    path = locate_config(experiment_name)
    return Run(path.resolve(), home) if path and (path / RECORD_FILE).is_file() else None


def list_input_differences(original: Run, reproduction: Run) -> list[str]:
    """Return a line for each source file, weights file or numeric precision in which the two runs differ."""
    differences = list(_compare_hashes("source file", _read_source_hashes(original), _read_source_hashes(reproduction)))
    original_encoders, encoders = original.record["encoders"], reproduction.record["encoders"]
    # A checkpoint's name contains its path, which may differ, so encoders of other names correspond by position.
    removed, added = (
        [name for name in names if name not in other_names]
        for names, other_names in ((original_encoders, encoders), (encoders, original_encoders))
    )
    original_names = {name: name for name in encoders if name in original_encoders}
    for name, original_name in (original_names | dict(zip(added, removed, strict=False))).items():
        differences += _compare_encoders(name, original_encoders[original_name], encoders[name])
    return differences


def _read_source_hashes(run: Run) -> dict[str, str]:
    catalog = run.read_table(schemas.CATALOG, columns=["path", "sha256"])
    return dict(zip(catalog.path, catalog.sha256, strict=True))


def _compare_encoders(name: str, original: EncoderRecord, encoder: EncoderRecord) -> Iterator[str]:
    if original["weights_sha256"] != encoder["weights_sha256"]:
        file_differences = []
        if "weight_files" in original:
            hashes = [
                {PurePath(path).name: sha256 for path, sha256 in record["weight_files"].items()}
                for record in (original, encoder)
            ]
            file_differences = list(_compare_hashes(f"weights of {name}:", *hashes))
        yield from file_differences or [f"weights of {name} differ"]
    if original["precision"] != encoder["precision"]:
        yield f"precision of {name} is {encoder['precision']}, and was {original['precision']}"


def _compare_hashes(subject: str, original_hashes: Mapping[str, str], hashes: Mapping[str, str]) -> Iterator[str]:
    for path in sorted(original_hashes.keys() | hashes.keys()):
        if path not in hashes:
            yield f"{subject} {path} is missing, or no longer used"
        elif path not in original_hashes:
            yield f"{subject} {path} is new"
        elif hashes[path] != original_hashes[path]:
            yield f"{subject} {path} has changed"
