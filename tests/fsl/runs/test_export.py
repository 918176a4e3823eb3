import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

from fsl.errors import ShotcallerError
from fsl.mixing.render import open_renderer, render_clips
from fsl.runs.export import export_plan, select_plan
from tests.helpers import make_tiny_overrides, run_cli, run_pipeline_in_process

pytestmark = pytest.mark.slow

SPECIAL_LABELS = ["=1+1", "../../up", "<b>x</b>", "a_b & c", "-3", "@x", "NA", 'say "hi", twice']


@pytest.fixture(scope="module")
def export_directory(finished_run, tmp_path_factory):
    """The export of the first six `novel-test` soundscapes."""
    directory = tmp_path_factory.mktemp("export") / "output"
    options = ["--home", finished_run.home, "--split", "novel-test", "--limit", 6]
    result = run_cli("export", finished_run.id, directory, *options)
    assert result.returncode == 0, result.stderr
    return directory


@pytest.fixture(scope="module")
def exported_plan(finished_run):
    return select_plan(finished_run, splits=["novel-test"], limit=6)


def test_clip_table_has_one_row_per_label(export_directory, exported_plan):
    assert len(pd.read_csv(export_directory / "clips.csv")) == exported_plan.clips.polyphony.sum() > 0


def test_exported_clips_equal_rendered_clips(finished_run, export_directory, exported_plan):
    paths = pd.read_csv(export_directory / "clips.csv").file.unique()
    expected_clips = render_clips(open_renderer(finished_run.make_renderer_spec()), exported_plan, 16_000)
    assert len(paths) > 0
    for path, expected in zip(paths, expected_clips, strict=True):
        np.testing.assert_allclose(soundfile.read(export_directory / path)[0], expected, atol=2e-7)


def test_export_writes_one_jams_file_per_soundscape(export_directory):
    soundscape_count = pd.read_csv(export_directory / "events.csv").file.nunique()
    assert soundscape_count == len(list(export_directory.rglob("*.jams"))) == 6


def test_export_rejects_nonempty_destination(finished_run, export_directory, exported_plan):
    with pytest.raises(ShotcallerError, match="exists already"):
        export_plan(finished_run, exported_plan, export_directory)


def test_parallel_export_writes_every_clip(finished_run, tmp_path):
    options = ["--home", finished_run.home, "--only", "clips", "--workers", 2]
    result = run_cli("export", finished_run.path, tmp_path / "output", *options)
    assert result.returncode == 0, result.stderr
    assert len(list(tmp_path.rglob("*.wav"))) == len(finished_run.clips)


def test_scaper_replays_exported_jams_after_directory_rename(scaper, finished_run, tmp_path):
    export_plan(finished_run, select_plan(finished_run, limit=2), tmp_path / "output")
    directory = (tmp_path / "output").rename(tmp_path / "renamed")
    jams_paths = list(directory.rglob("*.jams"))
    assert len(jams_paths) == 10
    for jams_path in jams_paths:
        replayed, *_ = scaper.generate_from_jams(
            str(jams_path), fg_path=directory / "foreground", bg_path=directory / "background"
        )
        exported, _ = soundfile.read(jams_path.with_suffix(".wav"))
        levels = [20 * np.log10(audio.reshape(10, -1).std(axis=1)) for audio in (exported, replayed)]
        np.testing.assert_allclose(*levels, atol=1.5)


@pytest.fixture(scope="module")
def special_label_export(sounds, tmp_path_factory):
    """A run whose classes have the `SPECIAL_LABELS`, and its JAMS export. Its source files are modified afterwards."""
    directory = tmp_path_factory.mktemp("special")
    source_root = shutil.copytree(sounds, directory / "sounds")
    class_directories = zip(SPECIAL_LABELS, sorted(source_root.glob("*/")), strict=True)
    rows = [(path, label) for label, class_directory in class_directories for path in class_directory.iterdir()]
    with (source_root / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    run = run_pipeline_in_process(directory / "home", make_tiny_overrides(source_root, "methods=prototype"))
    export_plan(run, select_plan(run, limit=20), directory / "output", kinds=["jams"])
    for path in source_root.glob("*/*.wav"):
        path.write_bytes(path.read_bytes() + b"edited")
    return run, directory / "output"


def test_parquet_export_preserves_special_labels(special_label_export):
    _, directory = special_label_export
    assert set(pd.read_parquet(directory / "events.parquet").label) == set(SPECIAL_LABELS)


def test_csv_export_escapes_formula_prefixes(special_label_export):
    _, directory = special_label_export
    labels = set(pd.read_csv(directory / "events.csv", keep_default_na=False).label)
    assert labels == {f"'{label}" if label[0] in "=-@" else label for label in SPECIAL_LABELS}


def test_each_special_label_gets_one_foreground_directory(special_label_export):
    _, directory = special_label_export
    assert len(list((directory / "foreground").iterdir())) == len(SPECIAL_LABELS)


def test_export_of_modified_sources_fails_atomically(special_label_export, tmp_path):
    run, _ = special_label_export
    with pytest.raises(ShotcallerError, match="moved or changed"):
        export_plan(run, select_plan(run, limit=1), tmp_path / "output")
    assert list(tmp_path.iterdir()) == []
