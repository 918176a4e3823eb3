import io

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr

from fsl.audio.fingerprints import FINGERPRINT_SIZE, compute_fingerprint
from fsl.sources import neighbors
from fsl.sources.demo import write_demo_sounds
from fsl.sources.grouping import infer_recording_groups

SAMPLE_RATE = 16_000


def make_recording(seed, seconds=3.0):
    """Return noise with a seeded spectrum, level and hum."""
    random = np.random.default_rng(seed)
    length = round(seconds * SAMPLE_RATE)
    frequencies = np.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    gains_db = np.interp(np.log(frequencies + 200), np.linspace(5.3, 9, 12), random.uniform(-15, 15, 12))
    noise = np.fft.irfft(np.fft.rfft(random.normal(size=length)) * 10 ** (gains_db / 20), length)
    phases = 2 * np.pi * np.outer(random.uniform(50, 2000, 8), np.arange(length) / SAMPLE_RATE)
    return (noise / noise.std() + 0.3 * np.sin(phases).sum(axis=0)) * 10 ** random.uniform(-2, -1)


def make_distinct_files(count=8):
    return {f"dog/{chr(97 + seed)}.wav": make_recording(seed) for seed in range(count)}


def infer_groups(audio_by_path):
    paths = list(audio_by_path)
    fingerprints = [compute_fingerprint(audio.astype(np.float16), SAMPLE_RATE) for audio in audio_by_path.values()]
    return infer_recording_groups(paths, [path.split("/")[0] for path in paths], np.stack(fingerprints)).set_axis(paths)


def list_groups(audio_by_path):
    groups = infer_groups(audio_by_path).groupby("recording").groups.values()
    return sorted(sorted(paths) for paths in groups if len(paths) > 1)


def list_name_groups(paths):
    return list_groups({path: np.zeros(1) for path in paths})


def transcode_audio(audio, sample_rate, file_format):
    file = io.BytesIO()
    soundfile.write(file, soxr.resample(audio, SAMPLE_RATE, sample_rate), sample_rate, format=file_format)
    file.seek(0)
    return soxr.resample(soundfile.read(file)[0], sample_rate, SAMPLE_RATE)


@pytest.mark.parametrize(
    ("sample_rate", "file_format", "gain", "delay"),
    [(16_000, "WAV", 1, 0), (44_100, "MP3", 0.5, 1105), (8_000, "MP3", 0.1, 0), (22_050, "OGG", 1.5, 2112)],
)
def test_transcoded_copy_is_grouped_across_classes(sample_rate, file_format, gain, delay):
    files = make_distinct_files()
    files["cat/copy.wav"] = transcode_audio(np.pad(gain * files["dog/c.wav"], (delay, 0)), sample_rate, file_format)
    assert list_groups(files) == [["cat/copy.wav", "dog/c.wav"]]


def test_copy_of_transient_in_digital_silence_is_grouped():
    bursts = [np.pad(make_recording(seed, 0.1) * np.exp(-np.arange(1600) / 300), 8_000) for seed in range(2)]
    files = {
        "click/a.wav": bursts[0],
        "click/b.wav": transcode_audio(bursts[0], 16_000, "OGG"),
        "click/c.wav": bursts[1],
    }
    assert list_groups(files) == [["click/a.wav", "click/b.wav"]]


@pytest.mark.slow
def test_copy_of_long_file_is_grouped():
    audio = make_recording(0, seconds=45)
    files = {"dog/a.wav": audio, "dog/b.wav": np.pad(0.3 * audio, 1105), "dog/c.wav": make_recording(1, seconds=45)}
    assert list_groups(files) == [["dog/a.wav", "dog/b.wav"]]


def test_many_exact_copies_stay_grouped_with_transcoded_copies():
    audio = make_recording(0)
    copies = (audio, transcode_audio(0.2 * audio, 8_000, "FLAC"))
    files = {f"dog/{index}{'ab'[kind]}.wav": copies[kind] for index in range(8) for kind in range(2)}
    assert list_groups(files) == [sorted(files)]


def test_result_reports_least_path_with_evidence():
    files = make_distinct_files(2)
    groups = infer_groups({"dog/z.wav": files["dog/a.wav"], **files})
    assert groups.fillna("").to_numpy().tolist() == [
        *[["dog/a.wav", "duplicate", "dog/a.wav"]] * 2,
        ["dog/b.wav", "", "dog/b.wav"],
    ]


@pytest.mark.parametrize("segment_indices", [(0, 1, 2), (0, 2, 4)], ids=["contiguous", "separated"])
@pytest.mark.slow
def test_segments_are_grouped_by_audio_alone(segment_indices):
    files = {
        f"dog/{seed}{'abcde'[index]}.wav": np.split(make_recording(seed, seconds=10), 5)[index]
        for seed in range(8)
        for index in segment_indices
    }
    assert list_groups(files) == [list(files)[start : start + 3] for start in range(0, 24, 3)]


def test_consecutive_names_link_segments_with_weak_audio_evidence():
    random = np.random.default_rng(0)
    segments = [
        segment * 10 ** (gain_db / 20)
        for seed in range(12)
        for segment, gain_db in zip(np.split(make_recording(seed, 0.9), 3), (0, 2, 4), strict=True)
    ]
    ordered, shuffled = (
        infer_groups({f"dog/dog_{number:03}.wav": audio for number, audio in zip(numbers, segments, strict=True)})
        for numbers in (range(36), random.permutation(36))
    )
    assert ordered.recording.nunique() == 12 < shuffled.recording.nunique()


@pytest.mark.slow
def test_numbered_distinct_recordings_stay_separate():
    assert list_groups({f"dog/dog_{seed:03}.wav": make_recording(seed) for seed in range(30)}) == []


def test_digital_silence_does_not_join_files():
    files = {path: np.pad(audio, SAMPLE_RATE) for path, audio in make_distinct_files().items()}
    assert list_groups({**files, "dog/x.wav": np.zeros(16_000), "dog/y.wav": np.zeros(16_000)}) == []


def test_background_of_whole_class_is_not_evidence():
    noise = 0.01 * np.random.default_rng(0).normal(size=(20, 2 * SAMPLE_RATE))
    assert list_groups({f"rain/{index}.wav": audio for index, audio in enumerate(noise)}) == []


@pytest.mark.slow
def test_gradual_drift_does_not_chain_class():
    noise = np.random.default_rng(0).normal(size=(80, 2 * SAMPLE_RATE))
    files = {
        f"wind/{index}x.wav": scipy.signal.lfilter([1], [1, -0.5], audio) * 10 ** (-3.5 + index / 40)
        for index, audio in enumerate(noise)
    }
    assert infer_groups(files).recording.value_counts().max() <= 20


def test_clean_tones_stay_separate():
    times = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    files = {
        f"class{label}/{take}.wav": 0.3 * np.sin(2 * np.pi * (200 + 100 * label + 7 * take) * times)
        for label in range(6)
        for take in range(12)
    }
    assert list_groups(files) == []


@pytest.mark.slow
def test_demo_sounds_stay_separate(tmp_path):
    write_demo_sounds(tmp_path)
    files = {path.relative_to(tmp_path).as_posix(): soundfile.read(path)[0] for path in tmp_path.glob("*/*.wav")}
    assert list_groups(files) == []


@pytest.mark.parametrize(
    "names",
    [
        ("site3_000", "site3_001", "site4_000"),
        ("forest-part1", "forest-part2", "river-part1"),
        ("XC17 (1)", "XC17 (2)", "XC18 (1)"),
        ("abc_0_10", "abc_10_20", "xyz_30_40"),
        ("test/site3_000", "train/site3_001", "train/site4_000"),
    ],
)
def test_names_group_segments_of_one_recording(names):
    paths = [f"dog/{name}.wav" for name in names]
    assert list_name_groups(paths) == [paths[:2]]


@pytest.mark.parametrize(
    "names",
    [
        ("dog_001", "dog_002", "dog_003"),
        ("esc50_001", "esc50_002", "esc50_003"),
        ("bark_1", "bark_2", "growl_1", "growl_2"),
        ("1", "2", "export 51", "export 52"),
        ("20240101_053000", "20240101_063000", "20240102_053000"),
        ("2024-01-01", "2024-01-02", "2024-02-01"),
        ("north/rec1_000", "south/rec1_000", "south/rec2_000"),
    ],
)
def test_names_keep_distinct_recordings_separate(names):
    assert list_name_groups([f"dog/{name}.wav" for name in names]) == []


def test_names_do_not_group_across_classes():
    assert list_name_groups(["dog/site3_000.wav", "dog/site4_000.wav", "cat/site3_001.wav", "cat/site4_001.wav"]) == []


@pytest.mark.slow
def test_audio_rejects_long_series_of_distinct_recordings():
    assert list_groups({f"dog/mic{seed % 2}_{seed // 2:03}.wav": make_recording(seed) for seed in range(24)}) == []


@pytest.mark.slow
def test_result_is_independent_of_input_order(monkeypatch):
    monkeypatch.setattr(neighbors, "LEAF_SIZE", 8)
    items = [
        (f"class{seed % 2}/{seed}{'abc'[index]}.wav", segment)
        for seed in range(12)
        for index, segment in enumerate(np.split(make_recording(seed), 3))
    ]
    shuffled = dict(items[index] for index in np.random.default_rng(0).permutation(len(items)))
    assert infer_groups(shuffled).sort_index().equals(infer_groups(dict(items)).sort_index())


def test_empty_input_gives_empty_table():
    assert infer_recording_groups([], [], np.empty((0, FINGERPRINT_SIZE), np.float16)).shape == (0, 3)


def test_wrong_fingerprint_shape_is_rejected():
    with pytest.raises(ValueError, match=r"fingerprints.shape=\(1, 3\)"):
        infer_recording_groups(["a.wav"], ["dog"], np.zeros((1, 3)))


@pytest.mark.parametrize("sample_rate", [8_000, 22_050, 44_100, 96_000])
@pytest.mark.parametrize("length", [0, 1, 100, 5_000, 50_000])
@pytest.mark.parametrize("gain", [1e-7, 0.1, 10_000])
def test_fingerprint_is_finite(sample_rate, length, gain):
    audio = (gain * np.random.default_rng(0).normal(size=length)).astype(np.float16)
    assert np.isfinite(compute_fingerprint(audio, sample_rate)).sum() == FINGERPRINT_SIZE


@pytest.mark.slow
def test_neighbor_search_computes_linear_number_of_distances(monkeypatch):
    compute_squared_distances, counts = neighbors.compute_squared_distances, []

    def count_distances(first, second):
        counts.append(len(first) * len(second))
        return compute_squared_distances(first, second)

    monkeypatch.setattr(neighbors, "compute_squared_distances", count_distances)
    neighbors.find_neighbor_pairs(np.zeros((20_000, 2)), 4)
    assert 0 < sum(counts) <= 20_000 * neighbors.LEAF_SIZE * neighbors.TREE_COUNT
