import shutil

import numpy as np
import pytest
import soundfile

from flows.pipeline import Pipeline
from fsl.audio.loudness import measure_integrated_lufs
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.mixing.clipset import ClipSet
from fsl.mixing.fast import FastRenderer
from fsl.mixing.noise import generate_varied_noise
from fsl.mixing.plan import Plan
from fsl.mixing.render import iterate_soundscapes, render_clips
from fsl.mixing.rooms import simulate_impulse_response
from fsl.runs import publish_run
from fsl.runs.export import export_plan, select_plan
from fsl.store import schemas
from fsl.store.artifacts import Store
from tasks.catalog import make_catalog
from tasks.plan import build_plans
from tasks.shards import list_shards
from tasks.sources import list_source
from tasks.stage import PipelineContext
from tasks.support import build_support
from tests.helpers import build_in_process, generate_tone, measure_peak_hertz, write_audio, write_tones

pytestmark = pytest.mark.slow
RATE = 16_000
SETTINGS = [
    "mix.recipe=field",
    "mix.soundscapes={base_train=30, base_val=4, base_test=30, novel_val=4, novel_test=60}",
    "support={sizes=[2], conditions=['any']}",
    "evaluation.episodes=3",
    "methods=prototype",
]


def build_dataset(directory, *overrides, warn=lambda message: None):
    experiment = load_experiment("folder", [f"source.root={directory / 'tones'}", *SETTINGS, *overrides])
    context = PipelineContext(
        experiment,
        Store(directory / "home"),
        "cpu",
        lambda stage, jobs: build_in_process(stage, [], [job for job in jobs if not job.is_built]),
    )
    return context, build_plans(context, make_catalog(context, list_source(context), warn))


def write_noises(directory, count, seconds=2, seed=0):
    rng = np.random.default_rng(seed)
    for index in range(count):
        write_audio(directory / f"{index}.wav", 0.05 * rng.standard_normal(round(seconds * RATE)))
    return directory


def list_shard_identities(dataset):
    return [shard.identity for shards in list_shards(dataset).values() for shard in shards]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("field")
    write_tones(directory / "tones", classes=6)
    write_noises(directory / "backgrounds", 6)
    write_noises(directory / "distractors", 2, seconds=0.3, seed=1)
    echo = np.zeros(RATE // 2)
    echo[[1_000, 5_000]] = 0.8, 0.4
    write_audio(directory / "impulse_responses" / "echo.wav", echo)
    return directory


@pytest.fixture(scope="module")
def user_settings(directory):
    return [f"mix.{name}={directory / name}" for name in ("backgrounds", "distractors", "impulse_responses")]


@pytest.fixture(scope="module", params=["generated", "user"])
def dataset(request, directory, user_settings):
    return build_dataset(directory, *(user_settings if request.param == "user" else []))[1]


def read_plan(dataset, split):
    return Plan.from_directory(dataset.plans[split].directory)


def test_varied_noise_is_non_stationary():
    noises = [generate_varied_noise(0, index, 10 * RATE, RATE) for index in range(10)]
    assert np.median([np.ptp(10 * np.log10(noise.reshape(20, -1).var(axis=1))) for noise in noises]) > 5


def test_distance_lowers_direct_to_reverberant_ratio():
    near, far = (simulate_impulse_response(0, 0, distance, RATE) for distance in (1.0, 10.0))
    assert np.square(near[:60]).sum() > 2 * np.square(far[:60]).sum()


def test_clips_have_planned_length(dataset):
    clips = render_clips(FastRenderer(dataset.renderer_spec.open_sources(), 0), read_plan(dataset, "base-val"), RATE)
    assert {(clip.shape, bool(np.isfinite(clip).all())) for clip in clips} == {((RATE // 2,), True)}


def test_reverberant_event_has_planned_snr(dataset):
    renderer, events = FastRenderer(dataset.renderer_spec.open_sources(), 0), read_plan(dataset, "base-test").events
    errors = []
    for event in events[events.impulse_response_id != 0].head(10).itertuples():
        audio, length = renderer.render_event(event, -55), round(event.source_seconds * event.stretch * RATE)
        assert len(audio) > length
        errors.append(measure_integrated_lufs(audio[:length], RATE) + 55 - event.snr)
    assert np.median(np.abs(errors)) < 0.3


def test_scaper_renders_same_power(dataset, scaper):
    from fsl.mixing.scaper import ScaperRenderer

    sources = dataset.renderer_spec.open_sources()
    renderers = FastRenderer(sources, 0), ScaperRenderer(sources, 0)
    for soundscape, events in list(iterate_soundscapes(read_plan(dataset, "novel-test")))[:6]:
        fast, reference = (10 * np.log10(item.render_soundscape(soundscape, events).var()) for item in renderers)
        assert fast == pytest.approx(reference, abs=1)


def test_exported_jams_replays_in_scaper(directory, tmp_path, scaper):
    experiment, home = (
        load_experiment("folder", [f"source.root={directory / 'tones'}", *SETTINGS, "mix.reverb_share=1"]),
        directory / "home",
    )
    run = publish_run(home, experiment, *Pipeline(experiment, home, "cpu", build_in_process).run(dataset_only=True))
    output = tmp_path / "out"
    export_plan(run, select_plan(run, splits=["novel-test"], limit=2), output, kinds=["jams", "soundscapes"])
    differences_db = []
    for path in output.glob("soundscapes/*/*.jams"):
        replayed, *_ = scaper.generate_from_jams(
            str(path), fg_path=str(output / "foreground"), bg_path=str(output / "background")
        )
        differences_db.append(10 * np.log10(replayed.var() / soundfile.read(path.with_suffix(".wav"))[0].var()))
    assert differences_db == pytest.approx([0, 0], abs=1)


def test_time_expansion_lowers_pitch(directory):
    settings = "mix={time_expansion=2, max_semitones=0, max_classes=1, snr_db=30, reverb_share=0, distractor_share=0}"
    dataset = build_dataset(directory, settings)[1]
    plan = read_plan(dataset, "base-val")
    clip = next(render_clips(FastRenderer(dataset.renderer_spec.open_sources(), 0), plan, RATE))
    source_hertz = 200 + 100 * int(plan.events.label[0].removeprefix("class"))
    assert measure_peak_hertz(clip, RATE) == pytest.approx(source_hertz / 2, abs=15)


def test_backgrounds_are_disjoint_across_training_support_queries(directory, user_settings):
    dataset = build_dataset(directory, *user_settings)[1]
    plan = Plan.from_directory(*(plan.directory for plan in dataset.plans.values()))
    clips = plan.clips.merge(plan.soundscapes[["soundscape_id", "background_id"]])
    role = clips.use.replace("both", "query").mask(clips.split == "base-train", "train")
    assert role.groupby(clips.background_id).unique().map(tuple).value_counts().to_dict() == {
        ("train",): 2,
        ("support",): 2,
        ("query",): 2,
    }


def test_queries_omit_recordings_of_support_only_clips(tmp_path, user_settings):
    # With two base classes, a support set can contain every base test recording, which leaves no query.
    write_tones(tmp_path / "tones", classes=10)
    context, dataset = build_dataset(tmp_path, *user_settings, "mix.base_overlap_share=1")
    episodes = build_support(context, dataset)["novel-test", "disjoint"].cells[2, "any"].read_episodes()
    plans = [dataset.plans[split].directory for split in ("base-test", "novel-test")]
    queries, contents = ClipSet.from_plans(plans, episodes.classes), schemas.CONTENTS.read_rows(*plans)
    unscored = episodes.build_unscored_mask(queries, range(3)).toarray()
    for support_ids, is_unscored in zip(episodes.support.reshape(-1, 2), unscored, strict=True):
        support, scored = (
            set(contents.recording[contents.clip_id.isin(ids)]) for ids in (support_ids, queries.ids[~is_unscored])
        )
        assert scored
        assert not support & scored


def test_moving_backgrounds_reuses_shards(directory, tmp_path):
    moved = shutil.copytree(directory / "backgrounds", tmp_path / "moved")
    (moved / "0.wav").rename(moved / "renamed.wav")
    original, copy = (
        build_dataset(directory, f"mix.backgrounds={path}")[1] for path in (directory / "backgrounds", moved)
    )
    assert list_shard_identities(original) == list_shard_identities(copy)


@pytest.mark.parametrize("setting", ["backgrounds", "impulse_responses"])
def test_editing_auxiliary_file_invalidates_shards(directory, tmp_path, setting):
    def build_identities(hertz):
        path = write_audio(tmp_path / "audio.wav", generate_tone(hertz, seconds=2))
        return list_shard_identities(build_dataset(directory, f"mix.{setting}={path}", "mix.reverb_share=1")[1])

    assert not set(build_identities(300)) & set(build_identities(400))


def test_single_background_is_divided_in_time(directory, tmp_path):
    dataset = build_dataset(directory, f"mix.backgrounds={write_noises(tmp_path, 1, seconds=3)}")[1]
    assert dataset.catalog.auxiliary[["start", "end"]].to_numpy().tolist() == [[0, 1], [1, 2], [2, 3]]


def test_silent_backgrounds_are_rejected(directory, tmp_path):
    write_audio(tmp_path / "silence.wav", np.zeros(RATE))
    with pytest.raises(ShotcallerError, match=r"mix.backgrounds has no usable audio: .*silence.wav is silent"):
        build_dataset(directory, f"mix.backgrounds={tmp_path}")
