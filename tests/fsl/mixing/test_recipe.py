import hashlib

import numpy as np
import pandas as pd
import pytest

from fsl.config.loading import load_experiment
from fsl.config.mix import MixConfig
from fsl.config.schema import Experiment
from fsl.core.splits import SPLITS
from fsl.errors import ShotcallerError
from fsl.mixing.clipset import BalancedSampler, ClipSet
from fsl.mixing.distractors import DISTRACTOR_LABEL
from fsl.mixing.recipe import draw_plan
from fsl.sources.clip_duration import choose_clip_seconds

COUNTS = dict.fromkeys((split.replace("-", "_") for split in SPLITS), 400)
CATALOG = pd.DataFrame(
    [
        (
            f"{split.split('-')[0] if 'base' in split else split} {index % 4}",
            split,
            f"{split} {index}",
            [0.0],
            [0.2 + index / 10],
        )
        for split in SPLITS
        for index in range(12)
    ],
    columns=["label", "split", "recording", "span_starts", "span_ends"],
).assign(source_id=lambda table: table.index + 1)


def draw_field_plan(split, clip_seconds=1.0, **settings):
    return draw_plan(CATALOG, split, MixConfig(recipe="field", soundscapes=COUNTS, **settings), clip_seconds)


def test_paper_recipe_plan_equals_release_0_2_0():
    plan, contents = draw_plan(CATALOG, "novel-test", MixConfig(soundscapes=COUNTS), 1.0)
    tables = (plan.soundscapes, plan.events, plan.clips, contents[["clip_id", "label", "recording", "labelled"]])
    text = "".join(table.to_csv(index=False) for table in tables)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "eb5ec5f253682440"


@pytest.mark.parametrize("preset", ["esc50", "paper", "fsd50k", "fsd-mix", "demo"])
def test_paper_presets_use_paper_recipe(preset):
    mix = load_experiment(preset).mix
    assert mix == MixConfig(**mix.model_dump(include={"rate", "renderer", "soundscapes"}))


def test_explicit_setting_overrides_recipe():
    mix = MixConfig(recipe="field", reverb_share=0)
    assert (mix.reverb_share, mix.noise) == (0, "varied")


def test_stored_folder_config_without_recipe_keeps_paper_recipe():
    stored = {"preset": "folder", "source": {"kind": "folder", "root": "/sounds"}, "mix": {"rate": 16_000}}
    assert Experiment.model_validate(stored).mix == MixConfig()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("mix.clip_seconds=long", "number or 'auto'"),
        ("mix.clip_seconds=0.01", "from 0.5 to 10"),
        ("mix.time_expansion=1.5", "integer from 1 to 64"),
        ("mix.impulse_responses=rooms", "Raise mix.reverb_share"),
    ],
)
def test_invalid_setting_is_rejected(override, message):
    with pytest.raises(ShotcallerError, match=message):
        load_experiment("esc50", [override])


@pytest.mark.parametrize("split", ["base-train", "base-val", "base-test"])
def test_base_split_has_only_its_own_sources(split):
    events = draw_field_plan(split, base_overlap_share=1)[0].events
    assert set(events.source_id[events.source_id > 0]) == set(CATALOG.source_id[CATALOG.split == split])


@pytest.mark.parametrize("part", ["val", "test"])
def test_novel_split_uses_base_sources_of_same_part(part):
    events = draw_field_plan(f"novel-{part}")[0].events
    assert set(events.merge(CATALOG, on="source_id").split) == {f"novel-{part}", f"base-{part}"}


def test_base_event_overlaps_its_novel_event():
    events = draw_field_plan("novel-test", base_overlap_share=1, distractor_share=0)[0].events
    events = events.assign(offset=events.onset + events.source_seconds * events.stretch, slot=events.event % 10)
    pairs = events.groupby(["soundscape_id", "slot"])
    assert (pairs.size().eq(2) & (pairs.onset.max() < pairs.offset.min())).all()


def test_clip_has_each_label_once():
    contents = draw_field_plan("novel-test", base_overlap_share=1)[1]
    assert not contents[contents.labelled].duplicated(["clip_id", "label"]).any()


def test_distractors_are_never_labelled():
    plan, contents = draw_field_plan("base-test", distractor_share=1)
    assert set(plan.events.label) - set(contents.label) == {DISTRACTOR_LABEL}


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_share_of_empty_clips_follows_setting(share):
    clips = draw_field_plan("base-test", empty_share=share, distractor_share=0)[0].clips
    assert (clips.polyphony == 0).mean() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("clip_seconds", [0.5, 0.7, 2.0, 10.0])
def test_plan_rows_end_inside_soundscape(clip_seconds):
    plan, _ = draw_field_plan("novel-test", clip_seconds)
    ends = [*(plan.events.onset + plan.events.source_seconds * plan.events.stretch), *(plan.clips.start + clip_seconds)]
    assert max(ends) <= plan.soundscapes.seconds.min() + 0.01 * clip_seconds


def test_training_sampler_draws_empty_clips():
    plan, contents = draw_field_plan("base-train")
    clips = ClipSet(plan.clips, contents, tuple(sorted(set(contents.label))))
    rows = BalancedSampler(clips).draw_rows(np.random.default_rng(0), 5_000)
    is_empty = plan.clips.polyphony.to_numpy() == 0
    assert is_empty[rows].mean() == pytest.approx(is_empty.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("event_seconds", "time_expansion", "expected"), [(0.09, 1, 0.5), (1.1, 1, 1), (30, 1, 2), (0.005, 16, 1 / 32)]
)
def test_auto_clip_duration_follows_events(event_seconds, time_expansion, expected):
    events = pd.DataFrame({"label": ["a"], "seconds": [event_seconds]})
    assert choose_clip_seconds(MixConfig(recipe="field"), events, time_expansion) == expected
