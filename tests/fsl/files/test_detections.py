import json

import pandas as pd
import pytest

from fsl.errors import ShotcallerError
from fsl.files.csv_export import format_csv
from fsl.files.detections import read_detections

DETECTIONS = pd.DataFrame(
    {
        "file": ["-a.wav", "b, c.wav", "#3.wav", "# 4.wav"],
        "label": ["=owl", "'=owl", "NA", "007"],
        "start": [0.0, 1.234, 1e-05, 3.0],
        "end": [0.5, 2.345, 3.0, 4.0],
        "score": [0.9, 0.125, 1.0, 0.5],
    }
)


def format_json_lines(table):
    return "".join(f"{json.dumps(record)}\n" for record in table.to_dict("records")).encode()


@pytest.mark.parametrize("row_count", [0, 4])
@pytest.mark.parametrize("format_table", [format_csv, format_json_lines])
def test_tag_output_reads_back(tmp_path, format_table, row_count):
    (tmp_path / "detections").write_bytes(format_table(DETECTIONS[:row_count]))
    pd.testing.assert_frame_equal(read_detections(tmp_path / "detections"), DETECTIONS[:row_count])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"path,start,end,label\na.wav,1,2,owl\n", "'score'"), (format_json_lines(DETECTIONS)[:-9], "line 4")],
)
def test_invalid_detections_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "detections").write_bytes(content)
    with pytest.raises(ShotcallerError, match=message):
        read_detections(tmp_path / "detections")
