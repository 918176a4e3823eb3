"""Every file is decoded completely, or is reported with what was lost."""

import struct
import tracemalloc

import numpy as np
import pytest

from fsl.audio.decoder import BadAudioError, FileAccessError
from fsl.audio.reader import AudioReader
from fsl.files.discovery import AUDIO_SUFFIXES
from tests.helpers import encode_audio, generate_tone, measure_peak_hertz, write_audio

SAMPLE_RATE = 16_000
SECONDS = 6
# The noise makes the first second's bit rate unrepresentative of the file's.
AUDIO = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, SAMPLE_RATE), generate_tone(seconds=SECONDS - 1)])
NOISE = np.random.default_rng(1).uniform(-0.5, 0.5, SECONDS * SAMPLE_RATE)


def decode_file(path, sample_rate=SAMPLE_RATE):
    reader = AudioReader(path)
    return np.concatenate(list(reader.read_blocks(sample_rate))), reader.loss


def assert_complete_decode(path, expected_seconds=SECONDS):
    audio, loss = decode_file(path)
    assert loss is None
    assert len(audio) / SAMPLE_RATE == pytest.approx(expected_seconds, abs=0.2)
    assert measure_peak_hertz(audio[-SAMPLE_RATE:], SAMPLE_RATE) == pytest.approx(440, abs=2)


def set_data_size(path, size):
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"data") + 4, size)
    path.write_bytes(content)
    return path


def append_bytes(path, content):
    path.write_bytes(path.read_bytes() + content)
    return path


@pytest.mark.parametrize(
    ("name", "codec", "container_format", "options"),
    [
        ("phone.m4a", "aac", None, None),
        ("video.mp4", "aac", None, None),
        ("stream.aac", "aac", None, None),
        ("browser.webm", "libopus", None, None),
        ("apple.aifc", "pcm_s16be", None, None),
        ("long.rf64", "pcm_s16le", "wav", {"rf64": "always"}),
        ("misnamed.wav", "libmp3lame", "mp3", None),
        ("no-header.mp3", "libmp3lame", None, {"write_xing": "0"}),
    ],
)
def test_format_is_decoded_completely(tmp_path, name, codec, container_format, options):
    path = encode_audio(tmp_path / name, AUDIO, codec, container_format=container_format, options=options)
    assert path.suffix in AUDIO_SUFFIXES
    assert_complete_decode(path)


def test_variable_bit_rate_mp3_without_header_is_decoded_completely(tmp_path):
    path = write_audio(tmp_path / "a.mp3", AUDIO, bitrate_mode="VARIABLE", compression_level=0.2)
    content = path.read_bytes()
    assert b"Xing" in content
    path.write_bytes(content.replace(b"Xing", bytes(4), 1))
    assert_complete_decode(path)


@pytest.mark.parametrize("second_rate", [SAMPLE_RATE, 44_100])
@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_concatenated_files_are_decoded_completely(tmp_path, suffix, second_rate):
    second = write_audio(tmp_path / f"b.{suffix}", generate_tone(seconds=3, rate=second_rate), second_rate)
    assert_complete_decode(append_bytes(write_audio(tmp_path / f"a.{suffix}", AUDIO), second.read_bytes()), SECONDS + 3)


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        ("m4a", "aac", None),
        ("m4a", "aac", {"movflags": "faststart"}),
        ("mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
        ("mov", "pcm_s16le", None),
        ("wma", "pcm_s16le", None),
        ("tta", "tta", None),
        ("voc", "pcm_s16le", None),
    ],
)
def test_concatenated_containers_are_decoded_completely(tmp_path, suffix, codec, options):
    path = encode_audio(tmp_path / f"a.{suffix}", NOISE, codec, options=options)
    for sample_rate in (SAMPLE_RATE, 44_100):
        tone = generate_tone(seconds=3, rate=sample_rate)
        append_bytes(
            path, encode_audio(tmp_path / f"b.{suffix}", tone, codec, sample_rate, options=options).read_bytes()
        )
    assert AudioReader(path).estimated_seconds == pytest.approx(SECONDS + 6, abs=0.5)
    assert_complete_decode(path, SECONDS + 6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [(None, "1 of 2 concatenated files unreadable"), ({"movflags": "faststart"}, "truncated: decoded")],
)
def test_truncated_second_m4a_is_reported(tmp_path, options, expected):
    path = encode_audio(tmp_path / "a.m4a", NOISE, "aac", options=options)
    content = path.read_bytes()
    audio, loss = decode_file(append_bytes(path, content[: len(content) // 2]))
    assert len(audio) >= len(NOISE)
    assert loss.startswith(expected)


def test_concatenated_mp3s_with_tags_are_decoded_completely(tmp_path):
    path = append_bytes(encode_audio(tmp_path / "a.mp3", AUDIO, "libmp3lame"), b"TAG".ljust(128, b" "))
    assert path.read_bytes().startswith(b"ID3")
    assert_complete_decode(append_bytes(path, path.read_bytes()), 2 * SECONDS)


@pytest.mark.parametrize("size", [0, 2 * SAMPLE_RATE, 2**32 - 1, 0x7FFFF000])
def test_wav_with_incorrect_data_size_is_decoded_completely(tmp_path, size):
    assert_complete_decode(set_data_size(write_audio(tmp_path / "a.wav", AUDIO), size))


@pytest.mark.parametrize("metadata", [b"LIST\x0c\0\0\0INFOINAM\0\0\0\0", b"guan\3\0\0\0abc", b"TAG".ljust(128)])
def test_trailing_wav_metadata_is_not_decoded(tmp_path, metadata):
    audio, loss = decode_file(append_bytes(write_audio(tmp_path / "a.wav", AUDIO), metadata))
    assert (len(audio), loss) == (len(AUDIO), None)


def test_flac_of_unknown_length_is_decoded_completely(tmp_path):
    path = write_audio(tmp_path / "a.flac", AUDIO)
    content = path.read_bytes()
    path.write_bytes(content[:22] + bytes(4) + content[26:])
    assert AudioReader(path).estimated_seconds is None
    assert_complete_decode(path)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "w64", "aiff", "caf", "flac", "ogg", "mp3"])
def test_truncated_file_is_reported(tmp_path, suffix):
    path = write_audio(tmp_path / f"a.{suffix}", NOISE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    audio, loss = decode_file(path)
    assert len(audio) / SAMPLE_RATE == pytest.approx(4, abs=1)
    assert loss.startswith("truncated")


@pytest.mark.parametrize("suffix", ["wav", "aiff", "w64"])
def test_unread_bytes_are_counted(tmp_path, suffix):
    path = write_audio(tmp_path / f"a.{suffix}", AUDIO)
    content = path.read_bytes()
    assert f"{len(content):,} bytes were not read" in decode_file(append_bytes(path, content))[1]


def test_damaged_region_does_not_shift_later_audio(tmp_path):
    path = encode_audio(tmp_path / "a.m4a", np.concatenate([NOISE, generate_tone(seconds=1)]), "aac")
    expected, _ = decode_file(path)
    content = bytearray(path.read_bytes())
    content[10_000:20_000] = bytes(10_000)
    path.write_bytes(content)
    audio, loss = decode_file(path)
    assert "damaged or missing" in loss
    np.testing.assert_allclose(audio[len(expected) - 8_000 :], expected[-8_000:], atol=0.01)


def test_additional_audio_track_is_reported(tmp_path):
    path = encode_audio(tmp_path / "a.mp4", AUDIO, "aac", track_count=2)
    assert decode_file(path)[1] == "decoded 1 of 2 audio tracks"


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_sample_format_is_scaled_to_full_scale(tmp_path, subtype):
    audio, _ = decode_file(write_audio(tmp_path / "a.wav", AUDIO, subtype=subtype))
    np.testing.assert_allclose(audio, AUDIO, atol=2**-7 if subtype == "PCM_U8" else 2**-15)


def test_ultrasound_is_read_at_its_native_rate(tmp_path):
    path = write_audio(tmp_path / "bat.wav", generate_tone(110_000, rate=500_000), 500_000)
    assert measure_peak_hertz(decode_file(path, None)[0], AudioReader(path).sample_rate) == pytest.approx(
        110_000, abs=2
    )


def test_memory_use_is_independent_of_duration(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.tile(AUDIO, 100))
    tracemalloc.start()
    sample_count = sum(map(len, AudioReader(path).read_blocks()))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sample_count == 100 * len(AUDIO)
    assert peak_bytes < path.stat().st_size / 5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("script.wav", "ffconcat version 1.0\nfile other.wav\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\nother.wav\n#EXT-X-ENDLIST\n"),
    ],
)
def test_playlist_is_rejected(tmp_path, name, content):
    write_audio(tmp_path / "other.wav", AUDIO)
    (tmp_path / name).write_text(content)
    with pytest.raises(BadAudioError, match="not a supported audio format"):
        AudioReader(tmp_path / name)


def test_file_name_does_not_select_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "other.wav", generate_tone(900))
    assert_complete_decode(write_audio(tmp_path / "concat:other.wav", AUDIO).relative_to(tmp_path))


def test_missing_file_raises_access_error(tmp_path):
    with pytest.raises(FileAccessError, match="No such file"):
        AudioReader(tmp_path / "absent.wav")
