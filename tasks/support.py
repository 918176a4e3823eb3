"""The stages that draw every episode's support sets, and so check every pool before any audio is rendered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from fsl.config.annotated import FIRST_N
from fsl.config.method_registry import get_method_info
from fsl.evaluation.exclusions import describe_exclusions, find_exclusions
from fsl.evaluation.support import PADDING, SUPPORT_ENDS, Episodes, check_pool_size, draw_support
from fsl.methods.spec import is_method_fitted
from fsl.mixing.clipset import ClipSet
from fsl.store import schemas
from tasks.arguments import ArtifactRef
from tasks.job import Job
from tasks.plan import Dataset
from tasks.stage import JobPaths, PipelineContext, Stage

VERSION = 3


@dataclass(frozen=True)
class CellEpisodes:
    """A reference to the support sets in `support` that have `size` clips of each of `classes` under `condition`."""

    support: ArtifactRef
    classes: tuple[str, ...]
    size: int
    condition: str
    # Whether a class with too few clips is left unscored. Tuning needs scores, so validation pads its sets instead.
    exclude_incomplete: bool = True

    def read_episodes(self) -> Episodes:
        """Load the support sets."""
        return Episodes.from_artifact(
            self.support.directory,
            self.classes,
            condition=self.condition,
            size=self.size,
            exclude_incomplete=self.exclude_incomplete,
        )


@dataclass(frozen=True)
class SupportDraws:
    """The support sets of one novel split and protocol: their `artifact`, and its `cells` by (size, condition)."""

    artifact: ArtifactRef
    cells: Mapping[tuple[int, str], CellEpisodes]


# By novel split and protocol.
type DrawsBySplit = dict[tuple[str, str], SupportDraws]


def write_support(
    paths: JobPaths,
    *,
    plan: ArtifactRef,
    classes: Sequence[str],
    split: str,
    protocol: str,
    conditions: Sequence[str],
    size: int,
    episode_count: int,
    seed: int,
    allow_incomplete: bool,
) -> None:
    """Write the `support` and `halves` tables that `draw_support` draws from the clips of `classes` in `plan`."""
    clips = ClipSet.from_plans([plan.directory], classes, use="support")
    draw_sets = partial(
        draw_support, clips, split=split, protocol=protocol, size=size, episode_count=episode_count, seed=seed
    )
    support, halves = draw_sets(conditions=conditions, allow_incomplete=allow_incomplete)
    padding = draw_sets(conditions=["any"], allow_incomplete=True)[0] if allow_incomplete else support.iloc[:0]
    clip_ids = pd.concat([support.clip_id, padding.clip_id])
    PADDING.write_rows(padding, paths.output_directory)
    SUPPORT_ENDS.write_rows(clips.clips[clips.clips.clip_id.isin(clip_ids)], paths.output_directory)
    schemas.SUPPORT.write_rows(support, paths.output_directory)
    schemas.HALVES.write_rows(halves, paths.output_directory)
    schemas.CONTENTS.write_rows(clips.contents[clips.contents.clip_id.isin(clip_ids)], paths.output_directory)


def check_base_pools(
    paths: JobPaths, *, plan: ArtifactRef, classes: Sequence[str], conditions: Sequence[str], size: int
) -> None:
    """Raise unless each of `classes` has `size` clips in `plan` under each of `conditions`. The artifact is empty."""
    clips = ClipSet.from_plans([plan.directory], classes)
    for condition in conditions:
        for label, pool in zip(classes, clips.get_support_pools(condition), strict=True):
            check_pool_size(len(pool), size, label=label, split="base-train", condition=condition)


SUPPORT = Stage("support", "support", VERSION, write_support)
BASE_POOLS = Stage("check-base-pools", "support", VERSION, check_base_pools)


def build_support(
    context: PipelineContext, dataset: Dataset, warn: Callable[[str], object] = lambda message: None
) -> DrawsBySplit:
    """Draw the support sets of `novel-test`, and of `novel-val` if a method is fitted, under each protocol.

    On annotated recordings, `warn` is called with the classes that have too few annotations for each cell.
    """
    experiment = context.experiment
    methods = [get_method_info(name) for name in experiment.methods]
    episode_counts = {"novel-test": experiment.evaluation.episodes}
    if dataset.catalog.classes["novel-val"] and any(is_method_fitted(name, experiment) for name in experiment.methods):
        episode_counts["novel-val"] = experiment.evaluation.validation_episodes
    jobs = []
    draws: DrawsBySplit = {}
    for split, episode_count in episode_counts.items():
        for protocol in experiment.evaluation.protocols:
            job, draws[split, protocol] = _create_support_job(context, dataset, split, protocol, episode_count)
            jobs.append(job)
    if not dataset.catalog.annotated and any(method.episodic for method in methods):
        job = BASE_POOLS.create_job(
            context.store,
            "base-train pools",
            plan=dataset.plans["base-train"],
            classes=dataset.catalog.classes["base"],
            conditions=experiment.support.conditions,
            size=max(experiment.support.sizes),
        )
        jobs.append(job)
    context.build_jobs("support", jobs)
    # A dry run builds nothing.
    if dataset.catalog.annotated and jobs[0].is_built:
        support = schemas.SUPPORT.read_rows(jobs[0].output.directory)
        for message in describe_exclusions(find_exclusions(support, dataset.catalog.classes["novel-test"], experiment)):
            warn(message)
    return draws


def _create_support_job(
    context: PipelineContext, dataset: Dataset, split: str, protocol: str, episode_count: int
) -> tuple[Job, SupportDraws]:
    config, classes = context.experiment.support, dataset.catalog.classes[split]

    def create_job(conditions: Sequence[str], size: int) -> Job:
        return SUPPORT.create_job(
            context.store,
            f"{split} {protocol}",
            plan=dataset.plans[split],
            classes=classes,
            split=split,
            protocol=protocol,
            conditions=conditions,
            size=size,
            episode_count=1 if protocol == FIRST_N else episode_count,
            seed=config.seed,
            allow_incomplete=dataset.catalog.annotated is not None,
        )

    job = create_job(config.conditions, max(config.sizes))
    cells: dict[tuple[int, str], CellEpisodes] = {}
    for size in config.sizes:
        for condition in config.conditions:
            # A cell's draws do not depend on the other cells, so the key of drawing it alone identifies them.
            support = job.output.narrow_identity(create_job([condition], size).key)
            cells[size, condition] = CellEpisodes(support, classes, size, condition, split == "novel-test")
    return job, SupportDraws(job.output, cells)
