import pandas as pd

from fsl.sources.decoded_cache import FINGERPRINTS
from tasks.grouping import infer_recordings


def test_annotated_duplicates_stay_grouped_despite_background_evidence(tmp_path, monkeypatch):
    paths = ["a.wav", "copy.wav", "same-site.wav"]
    files = pd.DataFrame({"path": paths, "sha256": paths, "label": "owl", "start": 0.0})
    FINGERPRINTS.write_rows(files.assign(fingerprint=bytes(8)), tmp_path)
    groups = pd.DataFrame({"duplicate_group": ["a.wav", "a.wav", "same-site.wav"]})
    groups = groups.assign(recording="a.wav", grouped_by="background, duplicate")
    monkeypatch.setattr("tasks.grouping.infer_recording_groups", lambda *_: groups)
    result = infer_recordings(files, [tmp_path])
    assert result.inferred_recording.factorize()[0].tolist() == [0, 0, 1]
    assert result.grouped_by.fillna("").tolist() == ["duplicate", "duplicate", ""]
