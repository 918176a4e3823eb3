"""GPU workers: delegation of rendering to CPU workers, which needs no GPU, and a run on CUDA."""

import distributed
import numpy as np
import pytest
import torch

from flows.service.cluster import start_local_cluster
from fsl.mixing.plan import Plan
from fsl.store import schemas
from tasks.shards import render_plan_clips
from tests.helpers import make_tiny_overrides, run_command


def test_gpu_worker_delegates_rendering_to_cpu_workers(finished_run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    plan, renderer_spec = Plan.from_directory(finished_run.path), finished_run.make_renderer_spec()
    plan = plan.select_clips(plan.clips.clip_id[:300])

    def render_clips():
        import os

        from fsl.mixing.render import open_renderer

        clips = np.stack(list(render_plan_clips(renderer_spec, plan, 16_000, on_gpu_worker=True)))
        return clips, os.environ["CUDA_VISIBLE_DEVICES"], open_renderer.cache_info().misses

    with start_local_cluster(workers=1, devices=("cuda:1",)) as cluster, distributed.Client(cluster) as client:
        clips, visible_devices, renderer_count = client.submit(render_clips, resources={"GPU": 0.5}).result(timeout=120)
    assert (visible_devices, renderer_count) == ("3", 0)
    np.testing.assert_array_equal(clips, np.stack(list(render_plan_clips(renderer_spec, plan, 16_000))))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_scores_match_cpu_scores(finished_run, sounds, server_env, tmp_path):
    run = run_command(tmp_path, make_tiny_overrides(sounds, "evaluation.protocols=disjoint,paper"), env=server_env)
    assert run.record["device"] == "cuda"
    filters = [("stratum", "==", "all"), ("metric", "==", "average_precision")]
    cuda_scores = run.read_table(schemas.SUMMARY, filters=filters)["mean"]
    cpu_scores = finished_run.read_table(schemas.SUMMARY, filters=filters)["mean"]
    assert not cpu_scores.empty
    np.testing.assert_allclose(cuda_scores, cpu_scores, atol=0.05)
