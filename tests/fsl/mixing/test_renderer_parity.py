"""The fast renderer against the real Scaper, on one plan. `pytest -s` prints the measured figures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.audio_fixtures import decode_sources
from benchmarks.synthetic_plans import make_plan
from fsl.audio.reader import resample_audio
from fsl.encoders.base import embed_audio
from fsl.encoders.logmel import LogMelStatistics
from fsl.mixing.fast import FastRenderer
from fsl.mixing.render import iterate_soundscapes, slice_clip
from tests.helpers import SHARED_DIRECTORY, generate_tone, measure_peak_hertz, write_audio

pytestmark = pytest.mark.slow

RATE = 44_100
# The documented figure is for ESC-10's recordings. The synthetic substitutes reach 98.7%.
MIN_FRACTION_WITHIN_HALF_DECIBEL = 0.99 if (SHARED_DIRECTORY / "data").is_dir() else 0.98


def compare_renderers(scaper, sources, plan, *, tones=False):
    """Return both renderers' measurements of each event, and their clips at 16 kHz."""
    from fsl.mixing.scaper import ScaperRenderer

    fast_renderer, scaper_renderer, measure_lufs = (
        FastRenderer(sources, 0),
        ScaperRenderer(sources, 0),
        scaper.audio.get_integrated_lufs,
    )
    rows, lengths, clips = [], [], {"fast": [], "scaper": []}
    with pytest.MonkeyPatch.context() as patch:
        # Scaper pads an event with zeros at once, so its length is read where Scaper measures it.
        patch.setattr(
            scaper.core, "get_integrated_lufs", lambda x, rate: lengths.append(len(x)) or measure_lufs(x, rate)
        )
        for soundscape, events in iterate_soundscapes(plan):
            events = sorted(events, key=lambda event: event.onset)
            mixture, (background, *layers) = scaper_renderer.render_layers(soundscape, events)
            # A mixture that would clip is normalized, so loudness is compared relative to the background.
            normalization_gain = background.std() / fast_renderer.render_background(soundscape).std()
            for name, audio in (("fast", fast_renderer.render_soundscape(soundscape, events)), ("scaper", mixture)):
                windows = plan.clips[plan.clips.soundscape_id == soundscape.soundscape_id].itertuples()
                clips[name] += [resample_audio(slice_clip(audio, window, RATE), RATE, 16_000) for window in windows]
            for event, layer, length in zip(events, layers, lengths[-len(events) :], strict=True):
                fast_event, start = (
                    fast_renderer.render_event(event, soundscape.background_lufs),
                    int(RATE * event.onset),
                )
                scaper_event = layer[start : start + length] / normalization_gain
                # A constant event reveals the fast renderer's onset, independent of the event's attack.
                with patch.context() as event_patch:
                    event_patch.setattr(
                        fast_renderer, "render_event", lambda *_, fast_event=fast_event: np.full_like(fast_event, 0.5)
                    )
                    fast_onset = np.flatnonzero(fast_renderer.render_soundscape(soundscape, [event]) > 0.25)[0]
                rows.append(
                    {
                        "seconds": length / RATE,
                        "onset": np.flatnonzero(layer)[0] - (fast_onset + np.flatnonzero(fast_event)[0]),
                        "duration": len(fast_event) / length - 1,
                        "loudness": measure_lufs(fast_event[:, None].astype(float), RATE)
                        - measure_lufs(scaper_event[:, None], RATE),
                        **(
                            {
                                "cents": 1200
                                * np.log2(measure_peak_hertz(fast_event, RATE) / measure_peak_hertz(scaper_event, RATE))
                            }
                            if tones
                            else {}
                        ),
                    }
                )
    return pd.DataFrame(rows), clips


def assert_events_agree(measurements):
    errors = measurements[["onset", "duration", "loudness"]].abs()
    print(f"\n{len(measurements)} events, {(errors.loudness <= 0.5).mean():.1%} within 0.5 dB:", errors.max().to_dict())
    assert errors.onset.max() <= 1
    assert errors.duration.max() <= 0.01
    assert (errors.loudness <= 0.5).mean() >= MIN_FRACTION_WITHIN_HALF_DECIBEL


@pytest.fixture(scope="module")
def renderer_comparison(scaper, sounds_44k, tmp_path_factory):
    catalog, sources = decode_sources(sounds_44k, tmp_path_factory.mktemp("bank"), RATE)
    plan, contents = make_plan(catalog, 400, rate=RATE)
    labelled = contents[contents.labelled]
    return *compare_renderers(scaper, sources, plan), pd.crosstab(labelled.clip_id, labelled.label)


def test_renderers_agree_on_planned_events(renderer_comparison):
    assert_events_agree(renderer_comparison[0])


@pytest.mark.parametrize(("trained_on", "other_renderer"), [("fast", "scaper"), ("scaper", "fast")])
def test_classifier_score_is_independent_of_renderer(renderer_comparison, trained_on, other_renderer):
    _, clips, labels = renderer_comparison
    features = {name: embed_audio(LogMelStatistics(), audio) for name, audio in clips.items()}
    classifier = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=1_000)))
    predicted = {name: np.zeros(labels.shape, int) for name in features}
    # Five folds by soundscape, so that every clip is scored once.
    for held_out in ((labels.index // 100) % 5 == fold for fold in range(5)):
        classifier.fit(features[trained_on][~held_out], labels[~held_out])
        for name in features:
            predicted[name][held_out] = classifier.predict(features[name][held_out])
    same_renderer_score, other_renderer_score = (
        f1_score(labels, predicted[name], average="macro") for name in (trained_on, other_renderer)
    )
    print(f"\ntrained on {trained_on}: F {same_renderer_score:.4f}, and {other_renderer_score:.4f} on {other_renderer}")
    assert same_renderer_score > 0.5
    assert other_renderer_score == pytest.approx(same_renderer_score, abs=0.02)


def test_renderers_agree_on_edge_case_events(scaper, sounds_44k, tmp_path, monkeypatch):
    # Scaper reads the stereo originals here, so that its own downmix is the reference.
    monkeypatch.setattr(
        "fsl.sources.decoded_cache.SourceAudioReader.is_original_equivalent", lambda sources, source_id: True
    )
    formats = [(22_050, 1), (48_000, 2), (44_100, 2), (16_000, 1)]
    for index, path in enumerate(sorted(sounds_44k.glob("*/*"))):
        (audio, rate), (new_rate, channels) = soundfile.read(path), formats[index % 4]
        audio = soxr.resample(audio, rate, new_rate)
        audio = 0.7 * (audio if channels == 1 else np.stack([audio, 0.3 * np.roll(audio, 5)], axis=1))
        write_audio(tmp_path / "sounds" / path.parent.name / f"{index}.flac", audio, new_rate, subtype="PCM_24")
    catalog, sources = decode_sources(tmp_path / "sounds", tmp_path, RATE)
    plan, _ = make_plan(catalog, 100, rate=RATE)
    events, indices = plan.events.copy(), np.arange(len(plan.events))
    events["source_seconds"] = np.minimum(events.source_seconds, np.array([0.15, 0.3, 1.5])[indices % 3])
    events["onset"] = np.choose(
        indices % 4, [0.0, 10 - events.source_seconds * events.stretch, events.onset, events.onset]
    )
    measurements, _ = compare_renderers(scaper, sources, replace(plan, events=events))
    assert (measurements.seconds < 0.4).mean() > 0.6
    assert_events_agree(measurements)


def test_pitch_agrees_on_tones(scaper, tmp_path):
    for hertz in (110, 440, 1_234, 3_000, 7_000):
        write_audio(tmp_path / "sounds" / str(hertz) / "tone.wav", generate_tone(hertz, 1.5, RATE), RATE)
    catalog, sources = decode_sources(tmp_path / "sounds", tmp_path, RATE)
    measurements, _ = compare_renderers(scaper, sources, make_plan(catalog, 30, rate=RATE)[0], tones=True)
    print("\ncents", measurements.cents.abs().max())
    assert measurements.cents.abs().max() <= 5
