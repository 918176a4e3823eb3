"""A stage is a named function that writes an artifact. Its cache key is derived from the function's arguments."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate

from fsl.config.schema import Experiment
from fsl.store.artifacts import DOWNLOADED_KINDS, Store
from tasks.arguments import Unkeyed, encode_argument, find_artifact_refs
from tasks.job import Job


@dataclass(frozen=True)
class JobPaths:
    """The first argument of a stage function.

    Attributes:
        output_directory: An empty directory, which is published as the artifact if the function returns.
        scratch_directory: For checkpoints and partial downloads. It may not exist yet, and it survives a failure.
    """

    output_directory: Path
    scratch_directory: Path


@dataclass(frozen=True)
class Stage[**P]:
    """A cached step of the pipeline.

    Attributes:
        name: The name of its Prefect task.
        kind: The directory of its artifacts in the store.
        version: Increment it when `write` produces different output from the same arguments.
        write: A module-level function of `JobPaths` and arguments of the types that `encode_argument` accepts.
    """

    name: str
    kind: str
    version: int
    write: Callable[Concatenate[JobPaths, P], None]

    def create_job(self, store: Store, label: str, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Return the job that calls `write` with `args` and `kwargs`, and builds its artifact in `store`.

        The key hashes `kind`, `version` and every argument that is not `Unkeyed`. `label` is for display only.
        """
        bound = inspect.signature(self.write).bind(None, *args, **kwargs)
        bound.apply_defaults()
        _, *arguments = bound.arguments.items()
        encoded = {name: encode_argument(value, name) for name, value in arguments if not isinstance(value, Unkeyed)}
        # A download's key has no names, so that it is the same in every release and no download is repeated.
        key_parts = list(encoded.values()) if self.kind in DOWNLOADED_KINDS else [self.name, encoded]
        job = Job(store, self.kind, label, [self.version, *key_parts])
        job.task_name = self.name
        job.input_names = tuple(dict.fromkeys(reference.name for reference in find_artifact_refs(arguments)))
        return job.set_writer(
            _call_stage_function, function=self.write, scratch_directory=job.scratch_directory, arguments=arguments
        )


def _call_stage_function(
    output_directory: Path,
    *,
    function: Callable[..., None],
    scratch_directory: Path,
    arguments: Sequence[tuple[str, object]],
) -> None:
    function(JobPaths(output_directory, scratch_directory), **dict(arguments))


@dataclass(frozen=True)
class PipelineContext:
    """What the functions that create and build jobs share. It is never an argument of a stage function.

    Attributes:
        experiment: The configuration.
        store: Where the artifacts are.
        device: `cpu` or `cuda`. A GPU worker sees only its own GPU.
        build_jobs: Takes a name for progress and the run record, and jobs. Returns once their artifacts exist.
        allowed_modules: User modules whose code may run, in addition to those in the environment's allowlists.
    """

    experiment: Experiment
    store: Store
    device: str
    build_jobs: Callable[[str, Sequence[Job]], None]
    allowed_modules: Collection[str] = ()
