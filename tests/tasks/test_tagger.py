import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

import shotcaller
from dashboard.report import write_report
from flows.dry_run import forecast_run
from flows.pipeline import Pipeline
from fsl.analysis.comparison import compare_results
from fsl.analysis.latex_tables import format_latex_tables
from fsl.analysis.regression import compare_with_baseline, find_regressions
from fsl.analysis.replicates import PooledRun
from fsl.analysis.study_summary import summarize_study
from fsl.analysis.summary_table import format_summary
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.machine import Machine
from fsl.runs import Run, publish_run
from fsl.store.tagger_schemas import TAGGER_COUNTS
from fsl.tagging.features import SpectrogramEncoder
from shotcaller.cli.advise import advise_command
from shotcaller.cli.runs import list_runs_command
from tests.fsl.tagging.scenes import write_scene
from tests.helpers import build_in_process, get_computed_counts

pytestmark = pytest.mark.slow
RECORDING_COUNT, SHORT_SECONDS, LONG_SECONDS = 6, 5, 22
SETTINGS = ["methods=tagger", "support.sizes=[1, 3]", "evaluation.episodes=3", "classes.novel_test=['rise', '=fall']"]


def run_tagger(home, table, *overrides):
    experiment, messages = load_experiment("annotated", [f"source.root={table}", *SETTINGS, *overrides]), []
    pipeline = Pipeline(experiment, home, "cpu", build_in_process, warn=messages.append)
    return publish_run(home, experiment, *pipeline.run()), "\n".join(messages)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """`rise` is annotated in 6 recordings and `=fall` in 3. Wrong annotations cause misses and false alarms."""
    directory, annotations = tmp_path_factory.mktemp("recordings"), []
    for index in range(RECORDING_COUNT):
        onsets = [(0.5 + 0.1 * index, "rise"), (2.0, "=fall" if index < 3 else "untaught"), (3.1, "rise")]
        # The first recording has several segments.
        onsets += [(12.2, "rise"), (19.0, "=fall")] * (index == 0)
        seconds = SHORT_SECONDS if index else LONG_SECONDS
        events = write_scene(directory / f"site{index}.wav", onsets, index, seconds=seconds)
        annotations += [event for event in events if event.label != "untaught"]
    annotations.append(replace(annotations[-1], start=4.2, end=4.32))
    write_scene(directory / "unannotated.wav", [(1.0, "rise"), (3.0, "=fall")], 100, seconds=SHORT_SECONDS)
    write_scene(directory / "wind.wav", [], 101, seconds=SHORT_SECONDS)
    rows = [(event.path.name, event.start, event.end, event.label) for event in annotations]
    pd.DataFrame(rows, columns=["path", "start", "end", "label"]).to_csv(directory / "events.csv", index=False)
    return directory / "events.csv"


@pytest.fixture(scope="module")
def result(table, tmp_path_factory):
    """The run, its warnings, and the hash of each image that the network embedded."""
    image_hashes, embed_image = [], SpectrogramEncoder.embed_image

    def record_image(encoder, image):
        # Synthetic silence repeats.
        if image.any():
            image_hashes.append(hash(image.numpy().tobytes()))
        return embed_image(encoder, image)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SpectrogramEncoder, "embed_image", record_image)
        return *run_tagger(tmp_path_factory.mktemp("home"), table), image_hashes


@pytest.fixture(scope="module")
def run(result):
    return result[0]


@pytest.fixture(scope="module")
def command_result(run, table, tmp_path_factory):
    """The detections and the scores of the commands' functions, for the support of `rise` at n = 3 in episode 1."""
    model = tmp_path_factory.mktemp("model") / "model"
    support = run.tagger_support.query("label == 'rise' and n_support == 3 and episode == 1")
    files = [table.parent / path for path in support.path]
    shotcaller.teach_class(model, "rise", files, annotations=table, background=table.parent, device="cpu")
    detections = shotcaller.detect_events(model, table.parent, device="cpu")
    scores = shotcaller.score_detections(table, detections, table.parent, model=model)
    return detections[~detections.file.isin(map(str, files))], scores.iloc[0]


def copy_with_scores(run, directory, change):
    """Return a copy of `run` in which each F-measure differs by `change`."""
    run.path.copy(directory)
    counts = run.tagger_counts
    counts[["file_f_measure", "event_f_measure"]] += change
    counts.to_parquet(TAGGER_COUNTS.get_path(directory))
    return Run(directory, run.home)


def test_scores_equal_those_of_commands(run, command_result):
    _, expected = command_result
    (row,) = run.tagger_counts.query("label == 'rise' and n_support == 3 and episode == 1").to_dict("records")
    assert 0.5 < expected.event_f_measure < 1
    names = {"event_precision": "precision", "event_recall": "recall"} | {
        name: name for name in ("file_f_measure", "event_f_measure", "false_alarms_per_hour", "scored_seconds")
    }
    assert {name: row[name] for name in names} == pytest.approx({name: expected[names[name]] for name in names})


def test_detections_equal_those_of_tag(run, command_result):
    detections = run.tagger_detections.query("label == 'rise' and n_support == 3 and episode == 1")
    columns = ["start", "end", "score"]
    np.testing.assert_allclose(detections[columns], command_result[0][columns], atol=0.002)


def test_no_recording_is_embedded_twice(result):
    _, _, image_hashes = result
    assert len(image_hashes) == len(set(image_hashes)) > 0


def test_tagger_alone_runs_no_encoder_of_experiment(run):
    stage_names = {stage["name"] for stage in run.record["stages"] if not stage["name"].startswith("tagger")}
    assert stage_names <= {"weights", "measure", "decode", "catalog", "plan", "results"}


def test_excluded_class_is_reported_by_name(result):
    assert "Excluded from 'tagger' for too few separate recordings, from n = 3: =fall" in result[1]


def test_summary_omits_excluded_class(run):
    assert run.summary.groupby("n_support").n_classes.max().to_dict() == {1: 2, 3: 1}


def test_chance_level_is_file_f_of_always_detecting(run):
    (chance_level,) = run.summary.query("n_support == 3").chance_level.dropna()
    assert chance_level == pytest.approx(2 * 3 / (3 + 5))


def test_rerun_computes_nothing(run, table):
    assert get_computed_counts(run_tagger(run.home, table)[0]) == {}


def test_other_seed_embeds_nothing(run, table):
    other_run, _ = run_tagger(run.home, table, "support={sizes=[3], seed=1}", "evaluation.episodes=1")
    assert "tagger embed" not in get_computed_counts(other_run)


def test_first_n_scores_annotations_after_support(run, table):
    first_n_run, _ = run_tagger(run.home, table, "evaluation.protocols=first-n", "support.sizes=2")
    counts = first_n_run.tagger_counts.set_index("label").loc["rise"]
    assert (counts.annotation_count, counts.hit_count) == (12, 11)


def test_run_with_nothing_to_score_names_setting(run, table):
    with pytest.raises(ShotcallerError, match=r"Lower support\.sizes"):
        run_tagger(run.home, table, f"support.sizes={RECORDING_COUNT}")


def test_dry_run_lists_only_stages_that_run(run, table, tmp_path):
    forecast = forecast_run(run.experiment, Machine(tmp_path, device="cpu"))
    assert [stage["name"] for stage in forecast["stages"][:-1]] == [
        stage["name"] for stage in run.record["stages"] if stage["name"] != "weights"
    ]


def test_console_shows_file_f(run):
    mean = run.summary.query("n_support == 3 and metric == 'file_f_measure'")["mean"].item()
    assert format_summary(run).splitlines()[-1].split()[:3] == ["3", "1", f"{mean:.2f}"]


def test_runs_command_does_not_list_data_set(run, capsys):
    list_runs_command(as_json=True, home=run.home)
    assert not any(record["dataset_only"] for record in json.loads(capsys.readouterr().out))


def test_advice_uses_largest_size_within_budget(run, capsys):
    advise_command(run.id, budget=2, as_json=True, home=run.home)
    advice = json.loads(capsys.readouterr().out)["tagger"]
    expected = run.summary.query("n_support == 1").set_index("metric")["mean"].to_dict()
    assert {metric: advice["scores"][metric] for metric in expected} == expected


def test_comparison_pairs_shared_draws(run, tmp_path):
    results = compare_results(run, copy_with_scores(run, tmp_path / "copy", -0.3), "event_f_measure")
    assert results[["n_support", "paired by", "verdict"]].to_numpy().tolist() == [
        [1, "draws", "A higher"],
        [3, "episodes", "A higher"],
    ]


def test_default_gate_detects_tagger_regression(run, tmp_path):
    regressions = find_regressions(compare_with_baseline(run, copy_with_scores(run, tmp_path / "copy", -0.3)))
    assert set(regressions.method) == {"tagger (file F)", "tagger (event F)"}


def test_study_pools_every_metric(run):
    pooled = summarize_study([PooledRun(run, seed=0), PooledRun(run, seed=1)])
    columns = ["mean", "chance_level", "n_classes"]
    np.testing.assert_allclose(pooled[columns].astype(float), run.summary[columns].astype(float))


def test_latex_has_tagger_table(run):
    assert "event F" in format_latex_tables(run.summary, [PooledRun(run)])


def test_report_exports_scores_by_class(run, tmp_path):
    write_report(run, tmp_path)
    assert "rise" in (tmp_path / "tagger_classes.md").read_text()


def show_page(view, run):
    import importlib

    from dashboard.components import open_section
    from dashboard.downloads import Provenance

    with open_section():
        importlib.import_module(f"dashboard.views.{view}").show_page(run, Provenance(run.id))


@pytest.mark.parametrize("view", ["support", "methods", "classes", "data", "runs"])
def test_dashboard_page_opens(run, view, monkeypatch):
    # Streamlit replaces this module, which the workers of any later test would import.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    page = AppTest.from_function(show_page, args=(view, run), default_timeout=120).run()
    assert [*page.exception, *page.error] == []
