import numpy as np
import pandas as pd
import pytest

from fsl.encoders.external import import_embeddings, read_imported_rows
from fsl.errors import ShotcallerError

CLIP_IDS = np.array([30, 10, 50, 20, 40])
VALUES = np.random.default_rng(0).standard_normal((5, 3), dtype=np.float32)
LIST_TABLE = pd.DataFrame({"clip_id": CLIP_IDS, "embedding": VALUES.tolist()})
WIDE_TABLE = pd.DataFrame(VALUES, columns=["x", "y", "z"]).assign(clip_id=CLIP_IDS)


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr("fsl.encoders.external.ROWS_PER_BATCH", 3)


@pytest.mark.parametrize(
    "write_table",
    [
        LIST_TABLE.to_parquet,
        LIST_TABLE.to_csv,
        LIST_TABLE.set_axis(["Clip ID", "Embedding"], axis=1).to_csv,
        LIST_TABLE.set_index("clip_id").to_parquet,
        WIDE_TABLE.sample(frac=1, random_state=0).to_parquet,
        WIDE_TABLE.assign(split="base-train", start=1.5, soundscape_id=3).to_csv,
        lambda path: WIDE_TABLE.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig", index=False),
        lambda path: WIDE_TABLE.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n", index=False),
    ],
)
def test_table_is_read_exactly(tmp_path, write_table):
    write_table(tmp_path / "table")
    assert import_embeddings(tmp_path / "table", np.sort(CLIP_IDS), tmp_path) == 3
    np.testing.assert_array_equal(read_imported_rows(tmp_path, CLIP_IDS[::-1]), VALUES[::-1])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (WIDE_TABLE[2:], r"2 missing keys \(clip_id=10, clip_id=30\)"),
        (WIDE_TABLE[:0], "5 missing keys"),
        (WIDE_TABLE.iloc[[0, 1, 2, 3, 4, 0]], r"1 duplicate key \(clip_id=30\)"),
        (WIDE_TABLE.replace({"clip_id": {40: 41}}), r"1 unknown key \(clip_id=41\)"),
        (WIDE_TABLE.assign(y=[1, np.nan, 1e300, "high", 1]), r"not a finite number in 3 rows \(clip_id=10, "),
        (WIDE_TABLE.assign(clip_id=["a.wav", 10, 50, 20, 40]), r"not an integer in 1 row \(clip_id=a.wav\)"),
        (WIDE_TABLE.assign(note="text"), "'note' has no numbers"),
        (WIDE_TABLE[["clip_id"]], "it has neither"),
        (WIDE_TABLE[["x"]], "has no column clip_id"),
        (LIST_TABLE.assign(embedding=["[1 2]"] * 4 + ["[1 ... 2]"]), r"list of 2 numbers in 1 row \(clip_id=40\)"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, table, message):
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(ShotcallerError, match=message):
        import_embeddings(tmp_path / "table.csv", np.sort(CLIP_IDS), tmp_path)


@pytest.mark.parametrize("content", [b"", b"PAR1 truncated"])
def test_unreadable_file_is_rejected(tmp_path, content):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(ShotcallerError, match="can't be read as Parquet or CSV"):
        import_embeddings(tmp_path / "table", CLIP_IDS, tmp_path)
