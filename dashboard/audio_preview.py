"""WAV audio and spectrogram images, rendered on demand from a run's plan."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image

from dashboard.labels import PLAYBACK_NOTES
from fsl.mixing.plan import Plan
from fsl.mixing.render import open_renderer, render_clips
from fsl.runs import Run
from fsl.store import schemas

MIN_FREQUENCY_HERTZ = 60.0
DYNAMIC_RANGE_DB = 60
FREQUENCY_BIN_COUNT = 96
FRAMES_PER_SECOND = 100
WINDOW_SECONDS = 0.032
PLAYBACK_PEAK = 0.7
# Lightness increases monotonically, so the image is also readable in greyscale.
COLOUR_MAP = np.array([(8, 6, 28), (66, 24, 110), (160, 48, 112), (238, 118, 56), (252, 244, 176)])


@dataclass(frozen=True)
class AudioPreview:
    """An encoded clip and its spectrogram, whose frequency axis spans `frequency_range` in Hz.

    `seconds` and `frequency_range` are the source's. `wav` plays `time_expansion` times slower.
    """

    wav: bytes
    png: bytes
    seconds: float
    frequency_range: tuple[float, float]
    time_expansion: int = 1


def read_plan(run: Run, filters: schemas.Filters) -> Plan:
    """Read the rows of the run's plan that match `filters`."""
    return Plan(
        *(run.read_table(table, filters=filters) for table in (schemas.SOUNDSCAPES, schemas.EVENTS, schemas.CLIPS))
    )


def render_soundscape_preview(run: Run, plan: Plan) -> AudioPreview:
    """Render the full duration of the only soundscape in `plan`."""
    full_length_clips = plan.soundscapes.assign(clip_id=0, start=0.0)
    return render_clip_previews(run, replace(plan, clips=full_length_clips))[0]


def render_clip_previews(run: Run, plan: Plan) -> dict[int, AudioPreview]:
    """Render each clip in `plan` with the fast renderer, and return the previews by clip id.

    The audio is time-expanded as the encoders received it, which makes ultrasound audible.
    """
    renderer_spec = run.make_renderer_spec(renderer="fast")
    sample_rate = renderer_spec.mix.rate
    clips = render_clips(open_renderer(renderer_spec), plan, sample_rate)
    time_expansion = renderer_spec.sample_rate // sample_rate
    return {
        clip_id: _encode_preview(audio, sample_rate, time_expansion)
        for clip_id, audio in zip(plan.clips.clip_id, clips, strict=True)
    }


def describe_playback(run: Run, previews: Iterable[AudioPreview]) -> str:
    """State how `previews` differ from the audio that `run` scored, and from their sources."""
    time_expansion = max((preview.time_expansion for preview in previews), default=1)
    speed_note = f" It plays {time_expansion} times slower, as the encoders received it." if time_expansion > 1 else ""
    return PLAYBACK_NOTES[run.experiment.mix.renderer] + speed_note


def render_spectrogram_png(audio: NDArray[np.floating], sample_rate: int) -> bytes:
    """Return a PNG of the spectrogram of `audio`, which has shape (samples,) at `sample_rate` Hz.

    The x axis is time. The y axis is logarithmic, from `MIN_FREQUENCY_HERTZ` at the bottom to the Nyquist frequency.
    """
    window_length = round(WINDOW_SECONDS * sample_rate)
    fft_length = 2 * window_length
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(audio, window_length // 2), window_length)
    frames = windows[:: sample_rate // FRAMES_PER_SECOND] * np.hanning(window_length).astype(np.float32)
    power = np.abs(np.fft.rfft(frames, fft_length)) ** 2
    band_edges = np.geomspace(MIN_FREQUENCY_HERTZ, sample_rate / 2, FREQUENCY_BIN_COUNT, endpoint=False)
    band_start_indices = (band_edges * fft_length / sample_rate).round().astype(int)
    decibels = 10 * np.log10(np.maximum.reduceat(power, band_start_indices, axis=1).T[::-1] + 1e-20)
    return encode_decibel_png(decibels, DYNAMIC_RANGE_DB)


def encode_decibel_png(decibels: NDArray[np.floating], dynamic_range_db: float) -> bytes:
    """Return a PNG of `decibels`, shape (rows, columns), whose colours span `dynamic_range_db` below the maximum."""
    intensity = (1 + (decibels - decibels.max()) / dynamic_range_db).clip(0)
    image = Image.fromarray((255 * intensity).astype(np.uint8))
    positions = np.linspace(0, len(COLOUR_MAP) - 1, 256)
    colours = np.stack([np.interp(positions, range(len(COLOUR_MAP)), channel) for channel in COLOUR_MAP.T], axis=1)
    image.putpalette(colours.astype(np.uint8).tobytes())
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _encode_preview(audio: NDArray[np.floating], sample_rate: int, time_expansion: int) -> AudioPreview:
    # Mixtures are rendered at a low loudness, so playback needs peak normalization.
    gain = PLAYBACK_PEAK / max(np.abs(audio).max(), 1e-9)
    buffer = io.BytesIO()
    soundfile.write(buffer, audio * gain, sample_rate, format="WAV")
    png = render_spectrogram_png(audio, sample_rate)
    source_rate = sample_rate * time_expansion
    frequency_range = (MIN_FREQUENCY_HERTZ * time_expansion, source_rate / 2)
    return AudioPreview(buffer.getvalue(), png, len(audio) / source_rate, frequency_range, time_expansion)
