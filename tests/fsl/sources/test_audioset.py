"""AudioSet, with synthetic clips under invented video ids and tables in the published formats."""

import json

import pandas as pd
import pytest

from fsl.audio.reader import read_mono
from fsl.sources.audioset import read_accurate_leaves
from tests.helpers import make_tiny_overrides, run_pipeline_in_process, write_audio

pytestmark = pytest.mark.slow
OVERRIDES = [
    "mix={unmixed=true, unmixed_seconds=1}",
    "support={sizes=[3], conditions=['any']}",
    "classes.base=4",
    "methods=base,retrain,dfsl",
    "retrain.steps=5,20",
]
# The class index and clip index of the segment that has no file.
MISSING_CLIP = (2, 7)


def write_audioset(root, class_directories):
    label_ids = [f"/m/{index}" for index in range(len(class_directories) + 1)]
    nodes = [{"id": label_id, "name": f"Sound, no. {label_id[3:]}", "child_ids": []} for label_id in label_ids]
    (root / "ontology.json").write_text(json.dumps([*nodes, {"id": "/m/all", "name": "All", "child_ids": label_ids}]))
    true_counts = [8] * len(class_directories) + [7, 10]
    quality = pd.DataFrame({"label_id": [*label_ids, "/m/all"], "num_rated": 10, "num_true": true_counts})
    quality.to_csv(root / "qa_true_counts.csv", index=False)
    segments = {"eval": [], "balanced_train": []}
    for class_index, directory in enumerate(class_directories):
        for clip_index in range(40):
            video_id = f"-v{class_index}_{clip_index:02d}xxxxx"
            labels = [label_ids[class_index], "/m/all", label_ids[-1]]
            if clip_index % 10 == 0:
                labels.append(label_ids[class_index - 1])
            subset = "eval" if clip_index < 5 else "balanced_train"
            segments[subset].append(f'{video_id}, 30.000, 40.000, "{",".join(labels)}"')
            if (class_index, clip_index) != MISSING_CLIP:
                name = [f"{video_id}.wav", f"Y{video_id}.flac", f"deep/{video_id}_30.000_40.000.wav"][clip_index % 3]
                audio = read_mono(directory / f"0{clip_index % 8}.wav", 16_000)
                write_audio(root / "audio" / name, audio * (1 - clip_index / 99))
    for subset, rows in segments.items():
        header = "# YTID, start_seconds, end_seconds, positive_labels"
        (root / f"{subset}_segments.csv").write_text("\n".join([header, *rows]))


@pytest.fixture(scope="module")
def audioset_run(sounds, tmp_path_factory):
    root = tmp_path_factory.mktemp("audioset")
    write_audioset(root, sorted(sounds.iterdir()))
    return run_pipeline_in_process(tmp_path_factory.mktemp("home"), make_tiny_overrides(root, *OVERRIDES), "audioset")


def test_published_tables_have_142_accurate_leaves(reference_data):
    assert len(read_accurate_leaves(reference_data / "AudioSet")) == 142


def test_record_counts_missing_clips_by_class(audioset_run):
    assert audioset_run.record["sources"]["missing_by_class"] == {"Sound, no. 2": 1}


def test_filter_keeps_accurate_leaf_classes(audioset_run):
    assert audioset_run.record["sources"]["filter"]["accurate leaf classes"] == 8


def test_base_splits_contain_only_base_classes(audioset_run):
    labels = audioset_run.catalog.query("split in ['base-train', 'base-val']").label
    assert set(labels) == set(audioset_run.record["classes"]["base"])


def test_each_file_is_in_one_split(audioset_run):
    assert audioset_run.catalog.groupby("path").split.nunique().max() == 1


def test_clips_keep_multiple_labels(audioset_run):
    assert audioset_run.clips.polyphony.max() == 2


def test_methods_rank_above_chance(audioset_run):
    assert audioset_run.summary.query("stratum == 'all' and metric == 'average_precision'")["mean"].min() > 0.5
