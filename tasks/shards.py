"""The shards of a data set, and the rendering of their clips."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fsl.files.hashing import compute_digest
from fsl.mixing.plan import Plan
from fsl.mixing.render import RendererSpec, open_renderer, render_clips
from fsl.store import schemas
from tasks.arguments import ArtifactRef
from tasks.decode import DECODE
from tasks.plan import Dataset

RENDER_VERSION = 2
CLIPS_PER_RENDER_TASK = 128


@dataclass(frozen=True)
class Shard:
    """A reference to the audio of the soundscapes `first_id` to `last_id`, inclusive, of `plan`.

    Attributes:
        identity: A digest of everything that determines the audio. Other shards of `plan` do not affect it.
        labels_digest: A digest of the clips' labels.
    """

    renderer_spec: RendererSpec
    plan: ArtifactRef
    first_id: int
    last_id: int
    label: str
    clip_count: int
    identity: str
    labels_digest: str

    def read_plan(self) -> Plan:
        """Return the shard's rows of the plan."""
        return Plan.from_directory(
            self.plan.directory, filters=[("soundscape_id", ">=", self.first_id), ("soundscape_id", "<=", self.last_id)]
        )


type ShardsBySplit = dict[str, list[Shard]]


def list_shards(dataset: Dataset) -> ShardsBySplit:
    """Return the shards of each split of `dataset`, in order of soundscape id."""
    spec = dataset.renderer_spec
    render_settings = (RENDER_VERSION, DECODE.version, spec.channel, spec.mix.renderer, spec.mix.rate, spec.mix.seed)
    return {
        split: [
            Shard(
                renderer_spec=spec,
                plan=plan,
                first_id=row.first_id,
                last_id=row.last_id,
                label=f"{split} {row.Index + 1}",
                clip_count=row.clips,
                identity=compute_digest(render_settings, row.audio_digest),
                labels_digest=row.labels_digest,
            )
            for row in schemas.SHARDS.read_rows(plan.directory).itertuples()
        ]
        for split, plan in dataset.plans.items()
    }


def render_plan_clips(
    renderer_spec: RendererSpec, plan: Plan, sample_rate: int, *, on_gpu_worker: bool = False
) -> Iterator[NDArray[np.float32]]:
    """Yield the clips of `plan` at `sample_rate` Hz, each of shape (samples,).

    With `on_gpu_worker`, rendering is submitted to the cluster's CPU workers, so that the GPU is not idle.
    """
    if not on_gpu_worker:
        yield from render_clips(open_renderer(renderer_spec), plan, sample_rate)
        return
    from distributed import get_client

    client = get_client()
    clip_ids = plan.clips.clip_id.to_numpy()
    futures = [
        client.submit(
            _render_batch, renderer_spec, plan.select_clips(batch_ids), sample_rate, pure=False, resources={"CPU": 1}
        )
        for batch_ids in np.array_split(clip_ids, math.ceil(len(clip_ids) / CLIPS_PER_RENDER_TASK))
    ]
    while futures:
        yield from futures.pop(0).result()


def _render_batch(renderer_spec: RendererSpec, plan: Plan, sample_rate: int) -> list[NDArray[np.float32]]:
    return list(render_plan_clips(renderer_spec, plan, sample_rate))
