"""Charts of a run's clips and soundscapes."""

import altair as alt
import pandas as pd

from dashboard.charts.abbreviation import build_label_expression
from dashboard.charts.palette import PRIMARY_COLOUR
from dashboard.charts.style import build_top_axis, compute_chart_height, encode_category_axis
from fsl.files.markup import format_data_url

# In pixels. The spectrogram and the timeline have y axes of equal width, so that their time axes align.
Y_AXIS_WIDTH = 150
MAX_EVENT_LABEL_LENGTH = 18
FREQUENCY_TICKS_HERTZ = [100, 300, 1_000, 3_000, 10_000, 30_000, 100_000]


def plot_clips_by_class(rows: pd.DataFrame) -> alt.Chart:
    """Plot the number of `clips` for each `label`, in descending order."""
    chart = alt.Chart(rows.sort_values("clips", ascending=False), height=compute_chart_height(len(rows)))
    bars: alt.Chart = chart.mark_bar(color=PRIMARY_COLOUR)
    return bars.encode(
        y=encode_category_axis("label", rows.label),
        x=alt.X("clips:Q", title="Clips", axis=build_top_axis()),
        tooltip=list(rows.columns),
    )


def plot_histogram(rows: pd.DataFrame, *, x_title: str, y_title: str) -> alt.Chart:
    """Plot the `count` at each `level`."""
    bars: alt.Chart = alt.Chart(rows, height=220).mark_bar(color=PRIMARY_COLOUR)
    return bars.encode(
        x=alt.X("level:O", title=x_title, axis=alt.Axis(labelAngle=0)),
        y=alt.Y("count:Q", title=y_title),
        tooltip=[alt.Tooltip("count:Q", title=y_title)],
    )


def plot_spectrogram(png: bytes, *, seconds: float, frequency_range: tuple[float, float]) -> alt.Chart:
    """Plot the image `png` on axes from 0 to `seconds`, and over `frequency_range` in Hz on a log scale."""
    bounds = pd.DataFrame({"start": [0], "end": seconds, "low": frequency_range[0], "high": frequency_range[1]})
    scale = alt.Scale(type="log", domain=list(frequency_range), nice=False)
    axis = alt.Axis(values=FREQUENCY_TICKS_HERTZ, minExtent=Y_AXIS_WIDTH, maxExtent=Y_AXIS_WIDTH)
    url = format_data_url(png, "image/png")
    image: alt.Chart = alt.Chart(bounds, height=170).mark_image(aspect=False, url=url, aria=False)
    return image.encode(
        x=_encode_time_axis(seconds, title=None),
        x2="end:Q",
        y=alt.Y("high:Q", title="Frequency (Hz)", scale=scale, axis=axis),
        y2="low:Q",
    )


def plot_timeline(events: pd.DataFrame, *, seconds: float) -> alt.Chart:
    """Plot each event from its `start` to its `end`, on an axis from 0 to `seconds`."""
    titles = {"start": "Start (s)", "end": "End (s)", "snr": "SNR (dB)", "semitones": "Pitch shift (semitones)"}
    tooltip = [
        alt.Tooltip(f"{field}:Q", title=title, format=".2f") for field, title in titles.items() if field in events
    ]
    axis = alt.Axis(
        labelOverlap=False,
        labelLimit=0,
        labelExpr=build_label_expression(events.label, MAX_EVENT_LABEL_LENGTH),
        minExtent=Y_AXIS_WIDTH,
        maxExtent=Y_AXIS_WIDTH,
    )
    chart = alt.Chart(events, height=compute_chart_height(len(events), 28))
    bars: alt.Chart = chart.mark_bar(color=PRIMARY_COLOUR, clip=True, height=16)
    return bars.encode(
        x=_encode_time_axis(seconds, title="Time (s)"),
        x2="end:Q",
        y=alt.Y("label:N", title="Event", sort=None, axis=axis),
        tooltip=[alt.Tooltip("label:N", title="Event"), *tooltip],
    )


def _encode_time_axis(seconds: float, title: str | None) -> alt.X:
    return alt.X("start:Q", scale=alt.Scale(domain=[0, seconds], nice=False), title=title, axis=alt.Axis(tickCount=10))
