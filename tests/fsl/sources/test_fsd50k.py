"""FSD50K: its real tables, and a small synthetic copy from download to results."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from flows.dry_run import forecast_run
from fsl.audio.reader import read_mono
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.machine import Machine
from fsl.sources.fsd50k import filter_tables
from fsl.sources.fsd_classes import PAPER_CLASSES
from fsl.sources.silence_trimming import find_nonsilent_interval
from fsl.store import schemas
from tests.file_server import FileServer
from tests.helpers import (
    TINY_OVERRIDES,
    build_test_catalog,
    generate_tone,
    get_computed_counts,
    run_cli,
    run_command,
    run_pipeline_in_process,
    write_audio,
)

pytestmark = pytest.mark.slow

RATE = 44_100
CLASSES = [*PAPER_CLASSES["base"][:3], *PAPER_CLASSES["novel_val"][:2], *PAPER_CLASSES["novel_test"][:2]]
SMALL_OVERRIDES = [
    *TINY_OVERRIDES,
    "mix.soundscapes={base_train=60, base_val=20, base_test=20, novel_val=30, novel_test=30}",
    "support={sizes=[2], conditions=['mono']}",
]


@pytest.fixture(scope="module")
def fsd50k_root(sounds_44k, sox, tmp_path_factory):
    """Seven classes of 18 dev and 4 eval clips, and clips that each rule of the filter rejects."""
    root, rng = tmp_path_factory.mktemp("fsd50k"), np.random.default_rng(0)
    labels = [*CLASSES, "Harp", "Toilet_flush", "Music"]
    rows, ratings = {"dev": [], "eval": []}, {}

    def add_clip(part, names, audio, clip_ratings=None):
        number = str(1 + len(ratings))
        write_audio(root / f"FSD50K.{part}_audio/{number}.wav", np.pad(audio, RATE // 5), RATE)
        rows[part].append((number, ",".join(names), ",".join(f"/m/{name}" for name in names)))
        ratings[number] = {f"/m/{name}": votes for name, votes in (clip_ratings or {names[0]: [1.0, 1.0]}).items()}

    for label, directory in zip(CLASSES, sorted(sounds_44k.glob("*/")), strict=False):
        nonsilent_audio = [
            audio[np.abs(audio) > 0.002] for audio in (read_mono(path, RATE) for path in sorted(directory.iterdir()))
        ]
        for clip_index in range(22):
            excerpt = np.resize(
                np.roll(nonsilent_audio[clip_index % 4], rng.integers(RATE)), rng.integers(RATE // 4, RATE)
            )
            add_clip(
                "dev" if clip_index < 18 else "eval",
                [label, "Music"],
                excerpt,
                None if clip_index < 18 else {label: [0.5]},
            )
    first, short = CLASSES[0], generate_tone(rate=RATE)
    add_clip("dev", CLASSES[:2], short)
    add_clip("dev", [first], short, {first: [1.0, 0.5]})
    add_clip("dev", [first], short, {first: [1.0, 1.0], "Harp": [-1]})
    add_clip("dev", ["Toilet_flush"], short)
    add_clip("dev", [first], generate_tone(seconds=4, rate=RATE))
    add_clip("dev", ["Harp"], short)
    for directory in ("ground_truth", "metadata"):
        (root / f"FSD50K.{directory}").mkdir()
    for part, table in rows.items():
        pd.DataFrame(table, columns=["fname", "labels", "mids"]).to_csv(
            root / f"FSD50K.ground_truth/{part}.csv", index=False
        )
    vocabulary = pd.DataFrame({"label": labels, "mid": [f"/m/{name}" for name in labels]})
    vocabulary.to_csv(root / "FSD50K.ground_truth/vocabulary.csv", header=False)
    (root / "FSD50K.metadata/pp_pnp_ratings_FSD50K.json").write_text(json.dumps(ratings))
    return root


@pytest.fixture(scope="module")
def archives(fsd50k_root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("archives")
    for part in fsd50k_root.iterdir():
        split = ["-s", "1m"] if "audio" in part.name else []
        subprocess.run(["zip", "-qr", *split, directory / f"{part.name}.zip", part.name], cwd=fsd50k_root, check=True)
    assert (directory / "FSD50K.dev_audio.z02").exists()
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_filter_counts_match_paper(reference_data):
    _, steps = filter_tables(reference_data / "FSD50K")
    assert list(steps.values()) == [40_966, 10_231, 29_285, 6_239, 15_708, 13_091, 4_819]


def test_silence_trimming_removes_only_edge_silence(sox, tmp_path):
    audio = np.concatenate(
        [np.zeros(8_000), generate_tone(), np.zeros(8_000), generate_tone(), generate_tone(level=0.0005)]
    )
    assert find_nonsilent_interval(write_audio(tmp_path / "a.wav", audio)) == pytest.approx((0.5, 2.0), abs=0.025)


@pytest.fixture(scope="module")
def downloaded_run(archives, tmp_path_factory):
    """A run whose download is interrupted by every kind of transient fault."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch, FileServer() as server:
        patch.setattr("fsl.files.downloads.FIRST_WAIT_SECONDS", 0.01)
        patch.setattr("fsl.files.downloads.STALL_SECONDS", 0.5)
        server.files = archives
        server.faults["api/records/1"] = [503]
        server.faults["FSD50K.dev_audio.z02"] = ["cut", "stall", "corrupt", 429, 503]
        run = run_pipeline_in_process(home, [*SMALL_OVERRIDES, f"source.url={server.record_url}"], "fsd50k")
        return SimpleNamespace(run=run, home=home, remaining_faults=dict(server.faults))


def test_download_retries_every_transient_fault(downloaded_run):
    assert downloaded_run.remaining_faults["api/records/1"] == []
    assert downloaded_run.remaining_faults["FSD50K.dev_audio.z02"] == []


def test_record_has_count_after_each_filter(downloaded_run):
    steps = downloaded_run.run.record["sources"]["filter"]
    assert {step: count for step, count in steps.items() if step.startswith("dev")} == {
        "dev clips": 132,
        "dev with one leaf label": 131,
        "dev rated present and predominant": 129,
        "dev in the paper's classes": 128,
        "dev shorter than 4 s": 127,
        "dev in classes of at least 20": 126,
    }


def test_download_extracts_only_filtered_clips(downloaded_run):
    assert len(list(downloaded_run.home.glob("store/sources/*/*/*.wav"))) == 127 + 28


def test_archives_are_deleted_after_extraction(downloaded_run):
    assert list(downloaded_run.home.rglob("*.z*")) == []


def test_splits_follow_published_sets(downloaded_run):
    catalog = downloaded_run.run.read_table(schemas.CATALOG)
    assert catalog.split.value_counts().to_dict() == {
        "base-train": 45, "base-val": 9, "base-test": 12, "novel-val": 44, "novel-test": 44,
    }  # fmt: skip
    assert catalog.path[catalog.split == "base-test"].str.contains("eval_audio").all()


def test_spans_exclude_leading_silence(downloaded_run):
    assert downloaded_run.run.read_table(schemas.CATALOG).span_starts.str[0].between(0.19, 0.3).mean() > 0.9


def test_preset_evaluates_both_protocols(downloaded_run):
    assert set(downloaded_run.run.read_table(schemas.SUMMARY).protocol) == {"disjoint", "paper"}


@pytest.mark.parametrize("preset", ["fsd50k", "paper"])
def test_downloaded_source_scores_above_chance(archives, file_server, server_env, tmp_path, preset, request):
    if preset == "paper":
        request.getfixturevalue("scaper")
    file_server.files = archives
    file_server.faults["FSD50K.eval_audio.z01"] = ["cut"]
    file_server.faults["FSD50K.dev_audio.z01"] = ["corrupt"]
    file_server.faults["FSD50K.dev_audio.zip"] = [429, 503]
    run = run_command(
        tmp_path, [*SMALL_OVERRIDES, f"source.url={file_server.record_url}"], env=server_env, preset=preset
    )
    assert run.experiment.mix.renderer == ("scaper" if preset == "paper" else "fast")
    filters = schemas.build_filters(classes="base", stratum="all", metric="average_precision")
    scores = run.read_table(schemas.SUMMARY, filters=filters)
    # Random scores have an average precision near the prevalence.
    query_count = run.record["clips"]["base-test"] + run.record["clips"]["novel-test"]
    assert (scores["mean"] / (scores.n_positives / scores.n_classes / query_count)).min() > 2


def test_mirror_with_wrong_checksum_is_rejected(archives, file_server, tmp_path):
    file_server.files = archives
    with pytest.raises(ShotcallerError, match=r"FSD50K\.ground_truth\.zip.*checksum mismatch"):
        build_test_catalog(tmp_path, [f"source.url={file_server.url}"], "fsd50k")


def test_local_copy_is_read_without_writing_audio(fsd50k_root, tmp_path):
    root = shutil.copytree(fsd50k_root, tmp_path / "copy")

    def read_change_times():
        return {path: path.stat().st_ctime_ns for path in root.rglob("*")}

    original_times = read_change_times()
    catalog, _ = build_test_catalog(tmp_path / "home", [f"source.root={root}", "classes.base=2"], "fsd50k")
    assert read_change_times() == original_times
    assert list((tmp_path / "home").rglob("*.wav")) == []
    assert catalog.label[catalog.split == "base-train"].nunique() == 2


def test_missing_file_of_users_copy_is_reported(fsd50k_root, tmp_path):
    root = shutil.copytree(fsd50k_root, tmp_path / "copy")
    (root / "FSD50K.dev_audio/1.wav").unlink()
    _, left_out = build_test_catalog(tmp_path / "home", [f"source.root={root}"], "fsd50k")
    assert left_out.path.tolist() == ["FSD50K.dev_audio/1.wav"]


@pytest.fixture(scope="module")
def dry_run(tmp_path_factory):
    home = tmp_path_factory.mktemp("dry-run") / "home"
    result = run_cli("run", "fsd50k", "--dry-run", "--json", "--home", home)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(forecast=json.loads(result.stdout), home=home)


def test_dry_run_estimates_full_size_requirements(dry_run):
    stages = {stage["name"]: stage for stage in dry_run.forecast["stages"]}
    assert stages["download"]["download_bytes"] == pytest.approx(24.68e9, rel=0.001)
    assert stages["weights"]["action"] == "download"
    assert stages["embed openl3"]["stored_bytes"] == pytest.approx(615_000 * 512 * 4, rel=0.03)
    assert dry_run.forecast["needed_bytes"] > 24.68e9


def test_dry_run_does_not_create_home(dry_run):
    assert not dry_run.home.exists()


def test_dry_run_job_counts_match_subsequent_run(fsd50k_root, tmp_path):
    first = [*SMALL_OVERRIDES, f"source.root={fsd50k_root}"]
    second = [*first, "evaluation.episodes=5"]
    run_pipeline_in_process(tmp_path, first, "fsd50k")
    forecast = forecast_run(load_experiment("fsd50k", second), Machine(tmp_path, 1, "cpu"))
    forecast_counts = {stage["name"]: stage["to_do"] for stage in forecast["stages"] if stage["to_do"]}
    assert forecast_counts == get_computed_counts(run_pipeline_in_process(tmp_path, second, "fsd50k")) != {}


def test_missing_scaper_error_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "scaper", None)
    with pytest.raises(ShotcallerError, match=r"pip install '\.\[scaper\]'"):
        run_pipeline_in_process(tmp_path, [], "paper")
