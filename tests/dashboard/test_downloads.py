import codecs

import pandas as pd
import pytest
from PIL import Image

from dashboard.downloads import Provenance, export_csv, format_file_name
from tests.dashboard.browser import download_file, download_table, open_page, read_means

RUN_ID = "20000101-000000-000000-synthetic"
FILTERS = {"encoder": "logmel", "method": "dfsl", "n_support": 4, "protocol": "paper"}


@pytest.fixture
def classes_page(dashboard, copy_run, page):
    open_page(page, dashboard, "classes", run=copy_run(RUN_ID, synthetic=True).id, support="poly", **FILTERS)
    return page


def test_csv_starts_with_byte_order_mark():
    assert export_csv(pd.DataFrame({"label": ["鳥"]}), Provenance()) == codecs.BOM_UTF8 + "label\n鳥\n".encode()


def test_file_name_has_no_path_separators():
    provenance = Provenance("run", filters={"encoder": "hf:org/model", "method": "py:my_method"})
    assert format_file_name("scores", provenance, "csv") == "scores_run_hf-org-model_py-my_method.csv"


def test_file_name_fits_file_system_limit():
    assert len(format_file_name("scores", Provenance("鳥" * 300), "csv").encode()) <= 255


def test_csv_download_matches_plotted_rows(dashboard, page):
    open_page(page, dashboard, **FILTERS)
    expected = read_means(dashboard.run, classes="novel", stratum="snr", **FILTERS)
    assert sorted(download_table(page, -1)["mean"]) == pytest.approx(sorted(expected))


def test_csv_download_contains_provenance(classes_page):
    table = download_table(classes_page)
    expected = FILTERS | {"run_id": RUN_ID, "support": "poly", "metric": "f_measure"}
    assert table[list(expected)].drop_duplicates().to_dict("records") == [expected]
    assert table.origin.str.startswith("Scores are from mixtures over Brownian noise, where").all()
    assert table.caution.str.startswith("Synthetic").all()


def test_svg_download_contains_provenance(classes_page):
    svg = download_file(classes_page, "SVG").path().read_text()
    for text in (f"run_id={RUN_ID}", "method=dfsl", "n_support=4", "Synthetic", "Scores are from mixtures"):
        assert text in svg


def test_png_download_is_named_by_provenance(classes_page):
    download = download_file(classes_page, "PNG")
    assert download.suggested_filename == f"novel-classes_{RUN_ID}_logmel_dfsl_paper_4_poly_f_measure.png"
    assert Image.open(download.path()).width > 1_000


def test_csv_flags_methods_that_use_unlabelled_audio():
    table = pd.DataFrame({"method": ["dfsl", "self-training", "self-training (uses unlabelled audio)"]})
    lines = export_csv(table, Provenance()).decode("utf-8-sig").splitlines()
    assert lines == ["method,uses_unlabelled_audio", "dfsl,False", "self-training,True", "self-training,True"]
