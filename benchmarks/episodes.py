"""Drawing episodes outside the pipeline."""

import tempfile
from pathlib import Path

from fsl.evaluation.support import Episodes
from fsl.methods.context import MethodContext
from tasks.arguments import ArtifactRef
from tasks.stage import JobPaths
from tasks.support import write_support


def draw_episodes(
    context: MethodContext, split: str, *, size: int, condition: str, episode_count: int, seed: int
) -> Episodes:
    """Draw `disjoint` support sets of `size` clips for the classes of `split`. A class with fewer is not scored."""
    classes = context.classes[split]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_support(
            JobPaths(directory, directory),
            plan=ArtifactRef(split, context.plans[split], split),
            classes=classes,
            split=split,
            protocol="disjoint",
            conditions=[condition],
            size=size,
            episode_count=episode_count,
            seed=seed,
            allow_incomplete=True,
        )
        return Episodes.from_artifact(directory, classes, condition=condition, size=size)
