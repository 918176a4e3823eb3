import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest

from fsl.errors import ShotcallerError
from fsl.files.annotation_record import Annotation
from fsl.files.annotations import read_annotations
from fsl.files.audacity_labels import format_audacity_labels
from fsl.files.raven_tables import format_raven_table

AUDIO = Path("take.wav")
RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def format_selections(extra_header, *rows):
    """Each row is (start, end, extra cells)."""
    lines = [
        f"{number}\tSpectrogram 1\t1\t{start}\t{end}\t100\t900\t{extra}"
        for number, (start, end, extra) in enumerate(rows, start=1)
    ]
    return "\n".join([f"{RAVEN_HEADER}\t{extra_header}", *lines])


def read_single_table(directory, text):
    return read_annotations(write_file(directory / "table.txt", text), [AUDIO])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('2.0\t3.0\t"A" tone\n', (2, 3, '"A" tone')),
        ('2.0\t3.0\t"A"\n', (2, 3, '"A"')),
        ('2.0\t3.0\t"open\n', (2, 3, '"open')),
        ('2.0\t3.0\t"""A"" tone"\n', (2, 3, '"A" tone')),
        ("-0.02\t1.0\tnoise\n", (0, 1, "noise")),
        ("1,500\t2,250\towl\r\n", (1.5, 2.25, "owl")),
        ("4\t4\tclick\n", (4, 4, "click")),
        ("1\t2\n", (1, 2, "")),
        ("5.0E-01\t1.25E+00\towl\0\n", (0.5, 1.25, "owl")),
        ("1 2 barn owl\n", (1, 2, "barn owl")),
        ("start\tend\tlabel\n1\t2\towl\n", (1, 2, "owl")),
        ("1\t2\towl\n\\\t400\t500\n", (1, 2, "owl", 400, 500)),
        ("1\t2\towl\n\\\t-1.000000\t500\n", (1, 2, "owl", None, 500)),
    ],
)
def test_audacity_line_is_parsed(tmp_path, text, expected):
    assert read_single_table(tmp_path, text) == [Annotation(AUDIO, *expected)]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Annotation\t", "owl", "owl"),
        ("Species\tdistance\ttype", "owl", "owl"),
        ("Annotation\tSpecies", "faint\towl", "owl"),
        ("Species\tAnnotation", "\towl", "owl"),
        ("Notes\tPeak Freq (Hz)\tEspèce", "faint\t300\towl", "owl"),
        ("Notes", "faint", ""),
        ("", "", ""),
        ("Annotation", '"A" tone', '"A" tone'),
        ("Annotation", '"owl, barn"', "owl, barn"),
    ],
)
def test_raven_label_column_is_found(tmp_path, header, cells, expected):
    annotations = read_single_table(tmp_path, format_selections(header, (1, 2, cells)))
    assert annotations == [Annotation(AUDIO, 1, 2, expected, 100, 900)]


def test_utf8_labels_are_not_read_as_windows_1252(tmp_path):
    text = "1.000000\t2.000000\tФилин\n3.000000\t4.000000\té owl\n5.000000\t6.000000\tChirp, tweet\n"
    assert read_single_table(tmp_path, text)[1].label == "é owl"


def test_raven_ditto_marks_do_not_merge_rows(tmp_path):
    text = format_selections("Species\tNotes", (1, 2, 'a\t"'), (3, 4, "b\t"), (5, 6, 'c\t"'))
    assert [annotation.label for annotation in read_single_table(tmp_path, text)] == ["a", "b", "c"]


def test_raven_selection_in_two_views_is_read_once(tmp_path):
    text = f"{RAVEN_HEADER}\tSpecies\n1\tWaveform 1\t1\t1\t2\t0\t22050\towl\n1\tSpectrogram 1\t1\t1\t2\t100\t900\t\n"
    assert read_single_table(tmp_path, text) == [Annotation(AUDIO, 1, 2, "owl", 100, 900)]


def test_raven_table_that_spans_files_uses_file_offsets(tmp_path):
    audio_paths = [tmp_path / "audio/a.wav", tmp_path / "audio/b.flac"]
    text = format_selections("Begin Path\tFile Offset (s)", (1, 2, "D:\\x\\a.wav\t1"), (63, 65, "D:\\x\\b.wav\t3"))
    annotations = read_annotations(write_file(tmp_path / "all.txt", text), audio_paths)
    assert [(annotation.path, annotation.start, annotation.end) for annotation in annotations] == [
        (audio_paths[0], 1, 2),
        (audio_paths[1], 3, 5),
    ]


def test_concatenated_raven_tables_keep_their_times(tmp_path):
    text = format_selections("Begin File", (1, 2, "a.wav"), (8, 9, "a.wav"), (3, 4, "b.wav"))
    annotations = read_annotations(write_file(tmp_path / "all.txt", text))
    assert [(annotation.path.name, annotation.start) for annotation in annotations] == [
        ("a.wav", 1),
        ("a.wav", 8),
        ("b.wav", 3),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (RAVEN_HEADER, "is empty"),
        ("path,start,end,label\n", "is empty"),
        ("Field notes\n", "is not an Audacity label file"),
        ("1\t2\towl\n3\tx\towl\n", "line 2"),
        ("2\t1\towl\n", "line 1"),
        ("#DIV/0!\t2\towl\n3\t4\towl\n", "line 1"),
        ("path,start,end,label\na.wav,1,2,owl\nTotal,1,2,\n", "row 3 has no label"),
        ("path,start,end,label\na.wav,2,1,owl\n", "row 2: end 1 is before start 2"),
        ("path,start,end,label\na.wav,1,,owl\n", "row 2 has no end"),
        ("path,start,end,label\na.wav,1,inf,owl\n", "'inf' is not a number"),
        ('path,start,end,label\na.wav,1,"1,200",owl\n', "'1,200' is ambiguous"),
        ("path,start,end,label\nx/take.wav,1,2,owl\ny/take.wav,1,2,owl\n", "both match only"),
        (format_selections("Begin File", (1, 2, "a.wav"), (63, 65, "b.wav")), "File Offset"),
        (format_selections("File Offset (s)", (1, 2, "1"), (63, 65, "3")), "Begin File"),
        (format_selections("Art\tRuf", (1, 2, "owl\tsong")), "'Art', 'Ruf'"),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(ShotcallerError, match=message):
        read_single_table(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "path,start,end,label\naudio/é.wav,1.5,1200.25,owl\n",
        "Survey\n\nFile;Start (s);End (s);Species\naudio\\é.wav;1,5;1.200,25;owl\n",
        'label,onset,offset,filename\nowl,1.5,"1,200.25",audio/é.wav\n',
        "path\tstart\tend\tlabel\naudio/é.wav\t0:01.5\t0:20:00.25\towl\n",
        "path,start,duration,label\naudio/é.wav,1.5,1198.75,owl\n",
    ],
)
def test_csv_paths_are_relative_to_its_directory(tmp_path, text):
    audio_path = write_file(tmp_path / unicodedata.normalize("NFD", "audio/é.wav"))
    assert read_annotations(write_file(tmp_path / "events.csv", text)) == [Annotation(audio_path, 1.5, 1200.25, "owl")]


def test_annotation_path_equals_supplied_audio_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(AUDIO)
    table_path = write_file(tmp_path / "events.csv", "path,start,end,label\ntake.wav,1,2,owl\n")
    assert read_annotations(table_path, [AUDIO, Path("other.wav")])[0].path == AUDIO


@pytest.mark.parametrize("is_supplied", [True, False])
@pytest.mark.parametrize(
    "table_name",
    [
        "take.1.txt",
        "take.1.WAV.tags.txt",
        "take.1_labels.txt",
        "take.1.Table.1.selections.txt",
        "take.1.Band.Limited.Energy.Detector.selections.txt",
    ],
)
def test_table_is_matched_to_audio_by_name(tmp_path, table_name, is_supplied):
    audio_directory = tmp_path / ("audio" if is_supplied else "tables")
    audio_paths = [write_file(audio_directory / name) for name in ("take.wav", "take.1.WAV", "take.10.wav")]
    write_file(tmp_path / "tables" / table_name, "1\t2\towl\n")
    assert read_annotations(tmp_path / "tables", audio_paths if is_supplied else [])[0].path == audio_paths[1]


def test_equal_file_names_are_matched_by_directory(tmp_path):
    audio_paths = [tmp_path / "audio" / site / "take.wav" for site in ("north", "south")]
    for site in ("north", "south"):
        write_file(tmp_path / "tables" / site / "take.txt", f"1\t2\t{site}\n")
    assert [annotation.path for annotation in read_annotations(tmp_path / "tables", audio_paths)] == audio_paths


@pytest.mark.parametrize(
    ("audio_names", "message"), [(["other.wav"], "matches no audio"), (["a/take.wav", "b/take.wav"], "several audio")]
)
def test_directory_table_needs_exactly_one_audio_file(tmp_path, audio_names, message):
    write_file(tmp_path / "tables/take.txt", "1\t2\towl\n")
    with pytest.raises(ShotcallerError, match=message):
        read_annotations(tmp_path / "tables", [tmp_path / name for name in audio_names])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("quiet.Table.1.selections.txt", RAVEN_HEADER),
        ("quiet.txt", ""),
        ("README.txt", "Recorded in June.\n"),
        ("take.wav.tags.txt", "5\t6\towl\n"),
        ("detections.csv", "file,label,start,end,score\ntake.wav,owl,5,6,0.9\n"),
    ],
)
def test_directory_file_without_ground_truth_adds_nothing(tmp_path, name, text):
    write_file(tmp_path / "take.txt", "1\t2\towl\n")
    write_file(tmp_path / name, text)
    assert read_annotations(tmp_path, [AUDIO]) == [Annotation(AUDIO, 1, 2, "owl")]


def test_directory_rejects_unknown_format_named_after_audio(tmp_path):
    write_file(tmp_path / "take.txt", "owl from 1 to 2\n")
    with pytest.raises(ShotcallerError, match="is not an Audacity label file"):
        read_annotations(tmp_path, [AUDIO])


@pytest.mark.parametrize(
    "format_table", [format_audacity_labels, lambda annotations: format_raven_table(annotations, [0.9, 0.25, 1])]
)
def test_written_table_reads_back(tmp_path, format_table):
    annotations = [
        Annotation(AUDIO, 0.000125, 0.005, '"A" tone', 40_000, 80_000),
        Annotation(AUDIO, 1_234.5, 1_236, "=chouette, hulotte"),
        Annotation(AUDIO, 7, 7, ""),
    ]
    assert read_single_table(tmp_path, format_table(annotations)) == annotations


def test_written_raven_table_names_each_audio_file(tmp_path):
    first = Annotation(write_file(tmp_path / "a/take.wav"), 1, 2, "owl")
    annotations = [first, replace(first, path=write_file(tmp_path / "b/take.wav"), start=5, end=6)]
    assert read_annotations(write_file(tmp_path / "all.txt", format_raven_table(annotations))) == annotations


def test_written_raven_table_starts_with_required_columns():
    header, row = format_raven_table([Annotation(None, 1, 2, "owl")], [0.5], nyquist_hertz=8_000).splitlines()
    assert header.startswith(RAVEN_HEADER)
    assert row.startswith("1\tSpectrogram 1\t1\t1.000000\t2.000000\t0.000\t8000.000\t")
