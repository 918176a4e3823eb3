import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from fsl.errors import ShotcallerError
from fsl.files.annotation_record import Annotation
from fsl.files.annotations import read_annotations
from fsl.tagging.features import SpectrogramEncoder
from fsl.tagging.model import TaughtModel
from fsl.tagging.model_file import lock_model_file
from fsl.tagging.review.export import format_annotation_csv, list_annotations
from fsl.tagging.review.recordings import CACHE_RETENTION_SECONDS
from fsl.tagging.review.records import Candidate, Verdict
from fsl.tagging.review.session import ReviewSession
from fsl.tagging.tag import Tagger, TaggingOptions, tag
from fsl.tagging.teach import teach_annotations
from shotcaller.tagging import detect_events, score_detections, teach_class

pytestmark = pytest.mark.slow
# Calls of `rise` in long.wav.
ONSETS = (1.0, 10.3, 19.6, 28.9)


def make_candidate(session, index=0):
    return Candidate("rise", next(iter(session.recordings)), ONSETS[index], round(ONSETS[index] + 0.12, 2), 0.6)


def load_model(session):
    return TaughtModel.load(session.model_path)


def list_verdicts(session):
    return {record.candidate.start: record.verdict for record in load_model(session).review_records}


def get_score(session, candidate):
    table = session.update_ranking()[candidate.label]
    overlaps = (table.start < candidate.end) & (candidate.start < table.end)
    return table.score[overlaps & (table.recording_id == candidate.recording_id)].to_numpy().max(initial=0)


@pytest.mark.parametrize("has_background", [True, False])
def test_ranking_matches_tag_after_verdicts(session, paths, has_background):
    if not has_background:
        model = load_model(session)
        model.references, model.fits = {}, {}
        model.save(session.model_path)
    session.save_verdict(make_candidate(session, 0), Verdict.TRUE)
    session.save_verdict(make_candidate(session, 1), Verdict.FALSE)
    ranking = session.update_ranking()
    results = list(Tagger(load_model(session), paths, TaggingOptions(threshold=0)).tag_files(paths))
    for label, table in ranking.items():
        events = [event for result in results for event in result.events if event.label == label]
        assert len(events) >= 4
        np.testing.assert_allclose(table.score, [event.score for event in events], atol=0.005)
        # The index is in half precision, which can move the flat valley beside a weak candidate by a frame.
        expected = [(event.start, event.end) for event in events if event.score >= 0.4]
        assert expected
        np.testing.assert_allclose(table.loc[table.score >= 0.4, ["start", "end"]], expected, atol=0.005)


def test_false_verdict_lowers_score(session):
    candidate = make_candidate(session)
    initial_score = get_score(session, candidate)
    session.save_verdict(candidate, Verdict.FALSE)
    assert get_score(session, candidate) < initial_score - 0.05


def test_true_verdict_teaches_missed_sound(session):
    recording_id = next(iter(session.recordings))
    first, second = (Candidate("rise", recording_id, start, start + 0.12, 0.1) for start in (7.2, 25.8))
    assert get_score(session, second) < 0.5
    session.save_verdict(first, Verdict.TRUE)
    assert get_score(session, second) >= 0.5


def test_undo_restores_ranking(session):
    expected = session.update_ranking()["rise"]
    session.save_verdict(make_candidate(session), Verdict.FALSE)
    session.update_ranking()
    session.undo_verdict(make_candidate(session))
    pd.testing.assert_frame_equal(session.update_ranking()["rise"], expected)


def test_confirmed_example_has_features_of_teach(session, model, paths):
    candidate = make_candidate(session, 3)
    session.save_verdict(candidate, Verdict.TRUE)
    teach_annotations(model, [Annotation(paths[0], candidate.start, candidate.end, "rise")])
    actual, expected = (item.classes["rise"].examples[-1] for item in (load_model(session), model))
    assert actual.id == expected.id
    torch.testing.assert_close(actual.features.event, expected.features.event, atol=3e-3, rtol=0.01)
    assert not len(actual.features.context)


def test_example_is_trimmed_to_annotated_duration(session):
    session.save_verdict(Candidate("rise", next(iter(session.recordings)), 0.9, 1.22, 0.6), Verdict.TRUE)
    example = load_model(session).classes["rise"].examples[-1]
    assert (example.start, example.end) == pytest.approx((1.0, 1.12))


def test_later_verdict_replaces_earlier(session):
    for verdict in (Verdict.TRUE, Verdict.UNSURE, Verdict.FALSE):
        session.save_verdict(make_candidate(session), verdict)
    assert list_verdicts(session) == {1.0: Verdict.FALSE}
    assert [example.is_negative for example in load_model(session).classes["rise"].examples] == [False] * 5 + [True]


def test_restart_runs_no_encoder(session, open_session, monkeypatch):
    monkeypatch.delattr(SpectrogramEncoder, "embed_image")
    assert len(open_session().update_ranking()["rise"]) >= 6


def test_labels_follow_renamed_file(session, open_session, paths, tmp_path):
    session.save_verdict(make_candidate(session), Verdict.TRUE)
    renamed = open_session([shutil.copyfile(paths[0], tmp_path / "renamed.wav")])
    (annotation,) = list_annotations(renamed.read_model(), renamed.recordings, Verdict.TRUE)
    assert annotation.path == tmp_path / "renamed.wav"


def test_model_stores_no_directory(session, paths):
    session.save_verdict(make_candidate(session), Verdict.TRUE)
    assert paths[0].parent.name.encode() not in session.model_path.read_bytes()


def test_concurrent_writers_lose_nothing(session, open_session, paths):
    other_session, barrier = open_session(), threading.Barrier(4)
    table_path = session.model_path.with_name("spans.csv")
    table_path.write_text(f"path,start,end,label\n{paths[0]},4.1,4.22,=fall\n")
    edits = [
        lambda: session.save_verdict(make_candidate(session, 0), Verdict.TRUE),
        lambda: session.save_verdict(make_candidate(session, 1), Verdict.UNSURE),
        lambda: other_session.save_verdict(make_candidate(session, 2), Verdict.FALSE),
        lambda: teach_class(session.model_path, annotations=table_path, device="cpu"),
    ]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda edit: (barrier.wait(), edit()), edits))
    assert list_verdicts(session) == {1.0: "true", 10.3: "unsure", 19.6: "false"}
    assert [len(taught.examples) for taught in session.read_model().classes.values()] == [7, 6]


def test_edit_waits_for_lock(session):
    with ThreadPoolExecutor(1) as executor, lock_model_file(session.model_path):
        future = executor.submit(session.save_threshold, "rise", 0.7)
        with pytest.raises(TimeoutError):
            future.result(0.5)
    assert load_model(session).thresholds == {"rise": 0.7}


def test_failed_save_changes_nothing(session, monkeypatch):
    def fail_fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    content = session.model_path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(OSError, match="No space"):
        session.save_verdict(make_candidate(session), Verdict.TRUE)
    assert session.model_path.read_bytes() == content
    assert not session.read_model().review_records
    assert len(session.read_model().classes["rise"].examples) == 5


@pytest.mark.parametrize(("threshold", "expected"), [(None, {"=fall"}), (0.5, {"=fall", "rise"})])
def test_tag_uses_stored_threshold_by_default(session, paths, threshold, expected):
    session.save_threshold("rise", 1.0)
    assert {
        event.label for event in tag(load_model(session), paths[0], TaggingOptions(threshold=threshold))
    } == expected


@pytest.mark.parametrize(("threshold", "expected_recall"), [(None, 0), (0.5, 1)])
def test_score_uses_stored_threshold_by_default(session, paths, tmp_path, threshold, expected_recall):
    session.save_threshold("rise", 1.0)
    (tmp_path / "truth.csv").write_text(f"path,start,end,label\n{paths[1]},1,1.12,rise\n")
    events = detect_events(session.model_path, paths[1], threshold=0, device="cpu")
    scores = score_detections(tmp_path / "truth.csv", events, model=session.model_path, threshold=threshold)
    assert scores.set_index("label").recall["rise"] == expected_recall


@pytest.mark.parametrize("threshold", [-0.1, 1.1, float("nan")])
def test_invalid_threshold_is_rejected(session, threshold):
    with pytest.raises(ShotcallerError, match="between 0 and 1"):
        session.save_threshold("rise", threshold)


def test_removing_example_removes_its_record(session):
    session.save_verdict(make_candidate(session, 0), Verdict.TRUE)
    session.save_verdict(make_candidate(session, 1), Verdict.UNSURE)
    model = load_model(session)
    model.remove_example(model.review_records[0].example_id)
    assert [record.verdict for record in model.review_records] == [Verdict.UNSURE]


def test_removing_class_removes_its_review(session):
    session.save_verdict(make_candidate(session), Verdict.UNSURE)
    session.save_threshold("rise", 0.7)
    model = load_model(session)
    model.remove_class("rise")
    assert (model.review_records, model.thresholds) == ([], {})


def test_verdict_on_removed_class_is_rejected(session):
    teach_class(session.model_path, remove=["rise"], device="cpu")
    with pytest.raises(ShotcallerError, match="no longer has the class 'rise'"):
        session.save_verdict(make_candidate(session), Verdict.TRUE)


def test_export_round_trips_confirmed_candidates(session, paths, tmp_path):
    session.save_verdict(make_candidate(session), Verdict.FALSE)
    session.save_verdict(Candidate("=fall", next(iter(session.recordings)), 4.1, 4.22, 0.7), Verdict.TRUE)
    annotations = list_annotations(session.read_model(), session.recordings, Verdict.TRUE)
    (tmp_path / "confirmed.csv").write_bytes(format_annotation_csv(annotations))
    assert read_annotations(tmp_path / "confirmed.csv") == [Annotation(paths[0], 4.1, 4.22, "=fall")]


def test_unusable_files_are_reported(open_session, paths, tmp_path):
    (tmp_path / "text.wav").write_text("not audio")
    copy_path = shutil.copyfile(paths[1], tmp_path / "copy.wav")
    session = open_session([paths[1], copy_path, tmp_path / "text.wav", tmp_path / "absent.wav"])
    assert [recording.path for recording in session.recordings.values()] == [paths[1]]
    for notice, reason in zip(session.notices, ["a copy of", "unreadable", "missing"], strict=True):
        assert reason in notice


def test_no_usable_file_is_rejected(open_session, tmp_path):
    with pytest.raises(ShotcallerError, match=r"absent\.wav can't be used"):
        open_session([tmp_path / "absent.wav"])


def test_model_without_classes_is_rejected(paths, home, tmp_path):
    TaughtModel().save(tmp_path / "empty")
    with pytest.raises(ShotcallerError, match="has no class"):
        ReviewSession(tmp_path / "empty", paths, home)


def test_only_unused_cache_entries_expire(session, open_session, home):
    (unused_path := home / "review" / "unused.samples").touch()
    for path in (home / "review").iterdir():
        os.utime(path, (0, path.stat().st_mtime - 2 * CACHE_RETENTION_SECONDS))
    open_session()
    assert not unused_path.exists()
    assert all(recording.samples_path.exists() for recording in session.recordings.values())
