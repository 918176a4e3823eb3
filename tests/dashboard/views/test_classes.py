import numpy as np
from playwright.sync_api import expect

from dashboard.tables import select_distinct_errors
from fsl.evaluation.metrics import add_metrics
from fsl.mixing.plan import Plan
from fsl.mixing.render import open_renderer, render_clips
from fsl.store import schemas
from tests.dashboard.browser import CELL, assert_plotted_values, open_page, play_audio, select_option


def test_chart_plots_mean_score_per_class(dashboard, page):
    open_page(page, dashboard, "classes", **CELL)
    filters = schemas.build_filters(**CELL, stratum="all", classes="novel")
    counts = add_metrics(dashboard.run.read_table(schemas.COUNTS, filters=filters))
    assert_plotted_values(page, 0, counts.groupby("label").f_measure.mean(), mark="bar")


def test_audio_matches_scored_clips(dashboard, page):
    run = dashboard.run
    label = run.record["classes"]["novel-test"][1]
    open_page(page, dashboard, "classes", episode=1, **CELL)
    select_option(page, "Class", label)
    support_filters = schemas.build_filters(protocol="paper", support="poly", label=label, episode=1)
    errors = run.read_table(schemas.ERRORS, filters=schemas.build_filters(**CELL, label=label, episode=1))
    clip_ids = [
        *run.read_table(schemas.SUPPORT, filters=support_filters).clip_id,
        *select_distinct_errors(errors, run.clips).clip_id,
    ]
    expect(page.locator("figcaption")).to_contain_text([f"Clip {clip_id}" for clip_id in clip_ids])
    expect(page.locator("audio")).to_have_count(len(clip_ids))
    for index in (0, len(clip_ids) - 1):
        plan = Plan.from_directory(run.path).select_clips([clip_ids[index]])
        (expected,) = render_clips(open_renderer(run.make_renderer_spec()), plan, 16_000)
        assert np.corrcoef(play_audio(page, index), expected)[0, 1] > 0.9999
