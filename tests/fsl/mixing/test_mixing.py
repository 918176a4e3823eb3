"""Planning, labelling and rendering soundscapes."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyloudnorm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import welch

from benchmarks.synthetic_plans import make_synthetic_catalog
from fsl.audio.loudness import measure_integrated_lufs
from fsl.config.mix import MixConfig
from fsl.mixing.clips import build_centered_windows, label_windows
from fsl.mixing.fast import FastRenderer
from fsl.mixing.noise import generate_brownian_noise
from fsl.mixing.plan import Plan, draw_soundscapes
from fsl.mixing.render import RendererSpec, open_renderer, render_clips
from fsl.mixing.stretch import shift_and_stretch
from fsl.store import schemas
from tests.helpers import generate_tone, measure_peak_hertz

CATALOG = make_synthetic_catalog("abcdefgh")


def draw_events(count, catalog=CATALOG, **options):
    return draw_soundscapes(catalog, "base-train", MixConfig(soundscapes={"base_train": count}, **options))[1]


def make_renderer(audio, rate=16_000):
    return FastRenderer(SimpleNamespace(rate=rate, read_excerpt=lambda *_: audio.astype(np.float32)), noise_seed=0)


def make_rows(*, background_lufs=-55.0, **event):
    defaults = {
        "source_id": 1,
        "source_time": 0,
        "source_seconds": 1,
        "onset": 2.0,
        "semitones": 0,
        "stretch": 1,
    }
    soundscape = SimpleNamespace(seconds=10.0, background_id=0, background_time=3.0, background_lufs=background_lufs)
    return soundscape, [SimpleNamespace(**(defaults | event))]


@pytest.fixture(scope="module")
def planned_events():
    return draw_events(20_000)


def test_event_count_probability_is_inversely_proportional(planned_events):
    weights = 1 / np.arange(1, 6)
    frequencies = planned_events.groupby("soundscape_id").size().value_counts(normalize=True).sort_index()
    assert frequencies.tolist() == pytest.approx(weights / weights.sum(), abs=0.01)


def test_soundscape_has_distinct_classes(planned_events):
    assert planned_events.groupby(["soundscape_id", "label"]).size().max() == 1


def test_classes_are_uniformly_distributed(planned_events):
    assert planned_events.label.value_counts(normalize=True).tolist() == pytest.approx([1 / 8] * 8, abs=0.01)


def test_snr_takes_published_levels(planned_events):
    assert sorted(set(planned_events.snr)) == [-5, 0, 5, 10, 15, 20]


@pytest.mark.parametrize(("column", "expected"), [("semitones", [-2, 2]), ("stretch", [0.8, 1.2])])
def test_augmentation_spans_published_range(planned_events, column, expected):
    assert planned_events[column].agg(["min", "max"]).tolist() == pytest.approx(expected, abs=0.01)


def test_excerpt_is_limited_to_four_seconds(planned_events):
    assert planned_events.source_seconds.max() == 4


def test_event_ends_within_soundscape(planned_events):
    assert (planned_events.onset + planned_events.source_seconds * planned_events.stretch).max() <= 10


def test_excerpt_ends_within_active_span(planned_events):
    span_ends = planned_events.source_id.map(CATALOG.set_index("source_id").span_ends.str[0])
    assert (planned_events.source_time + planned_events.source_seconds - span_ends).max() <= 1e-6


def test_soundscape_is_independent_of_count_or_catalog_order():
    expected = draw_events(50)
    actual = draw_events(500, CATALOG.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(actual.head(len(expected)), expected)


def test_soundscape_depends_on_seed():
    assert not draw_events(50).onset.head(20).equals(draw_events(50, seed=1).onset.head(20))


@pytest.mark.parametrize(
    ("onset", "seconds", "expected"),
    [
        (4.45, 3, [True]),
        (4.55, 3, [False]),
        (4.8, 0.3, [True]),
        (4.9, 0.3, [False]),
        (3.0, 1.5, [False]),
        (5.1, 1, []),
    ],
)
def test_label_requires_overlap_of_half_second_or_half_event(onset, seconds, expected):
    window = pd.DataFrame({"clip_id": [1], "soundscape_id": 1, "start": 4.0, "seconds": 1.0})
    event = {
        "soundscape_id": [1],
        "source_id": 1,
        "onset": onset,
        "source_seconds": seconds / 2,
        "stretch": 2,
    }
    assert label_windows(window, pd.DataFrame(event), CATALOG).labelled.tolist() == expected


def test_every_event_is_labelled_in_some_window(planned_events):
    contents = label_windows(build_centered_windows(planned_events, "base-train"), planned_events, CATALOG)
    assert len(contents[contents.labelled].drop_duplicates(["soundscape_id", "event"])) == len(planned_events)


def test_equal_windows_are_deduplicated(planned_events):
    windows = build_centered_windows(planned_events, "base-train")
    assert len(windows) < len(planned_events)
    assert windows.groupby(["soundscape_id", "start"]).size().max() == 1


def test_windows_are_clamped_to_soundscape(planned_events):
    assert build_centered_windows(planned_events, "base-train").start.agg(["min", "max"]).tolist() == [0, 9]


@given(st.floats(0.5, 5), st.sampled_from([16_000, 22_050, 44_100]), st.integers(0, 99))
def test_loudness_equals_pyloudnorm(seconds, rate, seed):
    rng = np.random.default_rng(seed)
    length = 2 * int(seconds * rate / 2) + 1
    audio = (rng.normal(0, 0.1, length) * np.exp(-rng.uniform(0, 9) * np.linspace(0, 1, length))).astype("f4")
    expected = pyloudnorm.Meter(rate).integrated_loudness(audio.astype(float))
    assert measure_integrated_lufs(audio, rate) == pytest.approx(expected, abs=0.02)


@given(st.floats(-2, 2), st.floats(0.8, 1.2), st.floats(100, 4_000), st.sampled_from([16_000, 44_100]))
def test_pitch_shift_matches_semitones(semitones, stretch, frequency, rate):
    audio = shift_and_stretch(generate_tone(frequency, 1.0, rate), rate, semitones=semitones, stretch=stretch)
    assert 1200 * np.log2(measure_peak_hertz(audio, rate) / frequency) == pytest.approx(100 * semitones, abs=5)


@given(st.floats(-2, 2), st.floats(0.8, 1.2), st.floats(100, 4_000), st.sampled_from([16_000, 44_100]))
def test_stretched_signal_fills_requested_duration(semitones, stretch, frequency, rate):
    audio = shift_and_stretch(generate_tone(frequency, 1.0, rate), rate, semitones=semitones, stretch=stretch)
    assert len(audio) == pytest.approx(rate * stretch, abs=1)
    assert audio[-rate // 50 :].std() > 0.12


def test_stretch_preserves_isolated_impulse():
    for position in range(0, 4_000, 37):
        impulse = np.zeros(4_000, np.float32)
        impulse[position] = 1
        assert np.abs(shift_and_stretch(impulse, 16_000, semitones=-2, stretch=0.8)).max() > 0.05


def test_noise_slope_is_minus_six_decibels_per_octave():
    frequency, power = welch(generate_brownian_noise(0, 16_000), 16_000, nperseg=4_096)
    in_band = (frequency > 50) & (frequency < 7_000)
    assert np.polyfit(np.log2(frequency[in_band]), 10 * np.log10(power[in_band]), 1)[0] == pytest.approx(-6.02, abs=0.1)


def render_isolated_event(level, snr):
    renderer = make_renderer(generate_tone(seconds=1.5, level=level))
    soundscape, events = make_rows(snr=snr, semitones=1)
    return renderer.render_soundscape(soundscape, events) - renderer.render_soundscape(soundscape, [])


def measure_reference_lufs(audio):
    return pyloudnorm.Meter(16_000).integrated_loudness(audio.astype(float))


def test_background_has_planned_loudness():
    soundscape, _ = make_rows()
    background = make_renderer(generate_tone()).render_soundscape(soundscape, [])
    assert measure_reference_lufs(background) == pytest.approx(-55, abs=0.05)


@pytest.mark.parametrize("level", [0.9, 1e-4])
@pytest.mark.parametrize("snr", [-5, 20])
def test_event_has_planned_snr_at_any_source_level(level, snr):
    event = render_isolated_event(level, snr)
    assert measure_reference_lufs(event[32_000:56_000]) == pytest.approx(snr - 55, abs=0.1)


@pytest.mark.parametrize("level", [0.9, 1e-4])
@pytest.mark.parametrize("snr", [-5, 20])
def test_event_occupies_planned_interval(level, snr):
    assert np.flatnonzero(render_isolated_event(level, snr))[[0, -1]].tolist() == pytest.approx([32_000, 56_000], abs=4)


def test_render_normalizes_peak_when_mixture_exceeds_full_scale():
    impulse = np.zeros(8_000)
    impulse[4_000:4_003] = 1
    quiet_mixture, loud_mixture = (
        make_renderer(impulse).render_soundscape(*make_rows(snr=20, background_lufs=lufs)) for lufs in (-65, -20)
    )
    assert np.abs(quiet_mixture).max() < 1
    assert np.abs(loud_mixture).max() == 1
    np.testing.assert_allclose(loud_mixture, quiet_mixture / np.abs(quiet_mixture).max(), atol=1e-6)


def test_clip_from_original_files_equals_clip_from_decoded_cache(finished_run, sounds, tmp_path):
    plan = Plan.from_directory(finished_run.path)
    plan = plan.select_clips(plan.clips.clip_id[:30])

    def render_plan(selected_plan, cache_directory):
        spec = RendererSpec(finished_run.path, sounds, cache_directory, finished_run.experiment.mix)
        return list(render_clips(open_renderer(spec), selected_plan, 16_000))

    cached_clips = render_plan(plan, finished_run.home / "store/bank")
    (actual,) = render_plan(plan.select_clips([plan.clips.clip_id[17]]), tmp_path)
    assert actual.shape == (16_000,)
    np.testing.assert_array_equal(actual, cached_clips[17])


def test_record_clip_counts_match_clip_table(finished_run):
    assert len(finished_run.read_table(schemas.CLIPS)) == sum(finished_run.record["clips"].values()) > 0
