"""Replaying FSD-MIX: the real clip tables, and a small release written by the real Scaper."""

import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import soundfile

from fsl.errors import ShotcallerError
from fsl.mixing.plan import Plan, get_first_soundscape_id
from fsl.mixing.render import iterate_soundscapes, open_renderer
from fsl.sources.fsd_classes import VOCABULARY
from fsl.sources.fsd_mix import CLIP_TABLES, JAMS, SOURCES, read_clip_table
from fsl.store import schemas
from tests.helpers import TINY_OVERRIDES, generate_tone, run_pipeline_in_process, write_audio

pytestmark = pytest.mark.slow

SPLIT_DIRECTORIES = {
    "base-train": "base/train",
    "base-val": "base/val",
    "base-test": "base/test",
    "novel-val": "val",
    "novel-test": "test",
}
INDICES = {"base": (0, 1), "val": (59, 60), "test": (74, 75)}
SOUNDSCAPE_COUNT = 12
SMALL_OVERRIDES = [
    *TINY_OVERRIDES,
    "mix.rate=16000",
    "support={sizes=[1], conditions=['mono']}",
    "evaluation.protocols=paper",
]
SMALL_OVERRIDES = [override for override in SMALL_OVERRIDES if not override.startswith("classes")]


@pytest.fixture(scope="module")
def release(scaper, tmp_path_factory):
    """The published layout. Each split's first clip has a label that the overlap rule would not assign."""
    root, rng = tmp_path_factory.mktemp("release"), np.random.default_rng(0)
    background = root / SOURCES / "background"
    write_audio(background / "brownnoise/brownnoise.wav", np.convolve(rng.normal(0, 0.003, 240_000), np.ones(99)))
    (root / CLIP_TABLES).mkdir()
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(np, "Inf", np.inf, raising=False)  # Scaper's `generate` still uses this name.
        for seed, (split, directory) in enumerate(SPLIT_DIRECTORIES.items()):
            foreground, rows = root / SOURCES / "foreground" / directory, []
            for index in INDICES[directory.split("/")[0]]:
                for file_index in range(3):
                    audio = generate_tone(300 + 400 * (index % 2) + rng.uniform(0, 50), rng.uniform(0.3, 1.5))
                    write_audio(foreground / f"{index}/{seed}{index}{file_index}.wav", audio)
            (root / JAMS / directory).mkdir(parents=True)
            mixer = scaper.Scaper(10.0, str(foreground), str(background), random_state=seed)
            mixer.sr, mixer.ref_db = 16_000, -40
            mixer.add_background(("const", "brownnoise"), ("choose", []), ("uniform", 0, 4))
            for _ in range(2):
                mixer.add_event(
                    ("choose", []), ("choose", []), ("const", 0), ("uniform", 0, 10), ("const", 4),
                    ("choose", [-5, 0, 5, 10, 15, 20]), ("uniform", -2, 2), ("uniform", 0.8, 1.2),
                )  # fmt: skip
            for number in range(SOUNDSCAPE_COUNT):
                name = root / JAMS / directory / f"soundscape_{number}"
                # Each synthesis setting varies independently of the others.
                mixer.fade_in_len, mixer.fade_out_len = [(0.01, 0.01), (0.2, 0.05), (0, 0.2)][number % 3]
                settings = {"peak_normalization": number % 2 == 1, "quick_pitch_time": number % 4 >= 2}
                _, _, events, _ = mixer.generate(f"{name}.wav", f"{name}.jams", allow_repeated_label=False, **settings)
                for onset, offset, _ in events:
                    start = round(np.clip((onset + offset) / 2 - 0.5, 0, 9), 2)
                    class_indices = [
                        int(label)
                        for other_onset, other_offset, label in events
                        if min(other_offset, start + 1) - max(other_onset, start)
                        > min(0.5, (other_offset - other_onset) / 2)
                    ]
                    rows.append([f"{name.name}.wav", start, class_indices])
            mislabelled_row = next(row for row in rows if len(row[2]) == 1)
            mislabelled_row[2] = list(INDICES[directory.split("/")[0]])
            table = pd.DataFrame([*rows, rows[-1]], columns=["filename", "start_time", "labels"])
            table.to_csv(root / CLIP_TABLES / f"{split.replace('-', '_')}.csv", index=False)
    return root


def test_published_tables_have_expected_statistics(reference_data):
    directory = reference_data / "FSD_MIX"
    clips = {split: read_clip_table(directory / CLIP_TABLES, split) for split in list(SPLIT_DIRECTORIES)[1:]}
    assert list(map(len, clips.values())) == [65_520, 65_422, 17_347, 16_636]
    shares = clips["base-test"].labels.map(len).clip(upper=4).value_counts(normalize=True).sort_index()
    assert (100 * shares).round(1).tolist() == [77.3, 19.5, 3.0, 0.2]


def test_vocabulary_matches_published_file(reference_data):
    assert list(VOCABULARY) == json.loads((reference_data / "FSD_MIX/vocab.json").read_bytes())


def test_downloaded_release_uses_published_labels(release, file_server, tmp_path):
    for part, kind in ((SOURCES, "gztar"), (JAMS, "gztar"), (CLIP_TABLES, "zip")):
        archive = tmp_path / shutil.make_archive(tmp_path / part, kind, release, part)
        file_server.files[archive.name] = archive.read_bytes()
    run = run_pipeline_in_process(
        tmp_path / "home", [*SMALL_OVERRIDES, f"source.url={file_server.record_url}"], "fsd-mix"
    )
    assert list((tmp_path / "home").rglob("*.jams")) == []
    assert [notes["labelled_otherwise_by_our_rule"] for notes in run.record["sources"]["replay"].values()] == [1] * 5
    published = read_clip_table(release / CLIP_TABLES, "novel-test").sort_values(["number", "start"])
    labelled = (
        run.read_table(schemas.CONTENTS)
        .query("labelled")
        .merge(run.read_table(schemas.CLIPS).query("split == 'novel-test'"))
    )
    assert labelled.groupby("clip_id").label.agg(sorted).tolist() == published.labels.tolist()


@pytest.mark.parametrize("renderer", ["scaper", "fast"])
def test_replayed_jams_matches_scaper_audio(release, tmp_path, renderer):
    run = run_pipeline_in_process(
        tmp_path, [*SMALL_OVERRIDES, f"source.root={release}", f"mix.renderer={renderer}"], "fsd-mix"
    )
    plan = Plan.from_directory(run.path).select_soundscapes(
        get_first_soundscape_id("base-val") + np.arange(SOUNDSCAPE_COUNT)
    )
    assert len(plan.soundscapes) == SOUNDSCAPE_COUNT
    for number, rows in enumerate(iterate_soundscapes(plan)):
        original, _ = soundfile.read(release / JAMS / f"base/val/soundscape_{number}.wav")
        replayed = open_renderer(run.make_renderer_spec()).render_soundscape(*rows)
        if renderer == "scaper":
            np.testing.assert_allclose(replayed, original, atol=1e-6)
        else:
            replayed_levels, original_levels = (
                20 * np.log10(audio.reshape(40, -1).std(axis=1)) for audio in (replayed, original)
            )
            np.testing.assert_allclose(replayed_levels, original_levels, atol=2)


@pytest.mark.parametrize(
    ("corrupt_release", "message"),
    [
        (lambda root: (root / JAMS / "val/soundscape_3.jams").write_text("{"), "soundscape_3.jams.*not a soundscape"),
        (lambda root: (root / JAMS / "val/soundscape_3.jams").unlink(), "soundscape_3.*JAMS file is missing"),
        (lambda root: (root / SOURCES / "foreground/val/59/3590.wav").unlink(), "references 59/3590.wav"),
        (lambda root: (root / CLIP_TABLES / "base_train.csv").unlink(), "has no base_train.csv"),
    ],
)
def test_invalid_release_error_names_file(release, tmp_path, corrupt_release, message):
    corrupt_release(root := shutil.copytree(release, tmp_path / "release"))
    with pytest.raises(ShotcallerError, match=message):
        run_pipeline_in_process(tmp_path / "home", [*SMALL_OVERRIDES, f"source.root={root}"], "fsd-mix")
