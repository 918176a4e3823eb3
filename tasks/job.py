"""A job builds one artifact. Stages create jobs, and a builder decides whether and where they run."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from fsl.core.libraries import get_library_versions
from fsl.core.progress import redirect_progress
from fsl.files.hashing import compute_digest
from fsl.store.artifacts import DOWNLOADED_KINDS, Store, matches_manifest
from tasks.arguments import ArtifactRef

# A job's key follows this in the name of its cache record in Prefect.
CACHE_KEY_PREFIX = "shotcaller-"


class Job:
    """The computation of one artifact. Create it with `Stage.create_job`, which derives `key_parts`.

    It is not a dataclass, because Prefect would traverse a dataclass's fields in search of futures.

    Attributes:
        label: Distinguishes the job from the others of its stage, in messages and in the Prefect UI.
        output: A reference to the artifact, to pass to downstream stages.
        task_name: The name of the Prefect task that runs the job.
        input_names: The `kind/key` of each artifact that the job's arguments refer to.
        gpu_share: The fraction of a GPU that the job reserves while it runs.
        is_deferrable: Whether a builder may delay the job until the next stage, to overlap the two. The flow's
            process must not read its artifact before then.
        download_bytes: The approximate size of its download, or 0 if unknown.
        stored_bytes: The approximate size of its artifact, or 0 if unknown.
    """

    in_store = True

    def __init__(self, store: Store, kind: str, label: str, key_parts: Sequence[object]) -> None:
        self.store = store
        self.label = label
        # Downloads do not depend on a library's version, and can take hours to repeat.
        library_versions = () if kind in DOWNLOADED_KINDS else (get_library_versions(),)
        self.key = compute_digest(kind, *key_parts, *library_versions)
        self.name = f"{kind}/{self.key}"
        self.artifact_directory = store.get_artifact_directory(kind, self.key)
        self.output = ArtifactRef(self.name, self.artifact_directory, self.key)
        self.scratch_directory = store.get_scratch_directory(self.artifact_directory)
        self.task_name = kind
        self.input_names: tuple[str, ...] = ()
        self.gpu_share = 0.0
        self.is_deferrable = False
        self.download_bytes = 0
        self.stored_bytes = 0

    def set_writer(self, write: Callable[..., object], /, **arguments: object) -> Self:
        """Make `run` call `write(output_directory, **arguments)`."""
        self._write: Callable[[Path], object] = partial(write, **arguments)
        return self

    def set_gpu_share(self, device: str, share: float = 1.0) -> Self:
        """Reserve the fraction `share` of a GPU, unless `device` is `cpu`."""
        self.gpu_share = 0.0 if device == "cpu" else share
        return self

    @property
    def is_built(self) -> bool:
        """Whether the artifact exists and matches its manifest."""
        return matches_manifest(self.output.directory)

    @property
    def progress_path(self) -> Path:
        """The file that holds the running job's latest progress message."""
        return self.scratch_directory / "progress"

    def run(self) -> None:
        """Build the artifact in this process, unless it exists."""
        with redirect_progress(self.progress_path):
            self.store.build_artifact(self.output.directory, self._write)
