"""The review page's charts, as pure functions of tables."""

import altair as alt
import numpy as np
import pandas as pd

from dashboard.charts.palette import NEUTRAL_COLOUR, OUTLIER_COLOUR, PRIMARY_COLOUR
from dashboard.charts.style import build_top_axis, compute_chart_height, encode_category_axis
from dashboard.review.preview import CandidatePreview
from fsl.files.markup import format_data_url
from fsl.tagging.review.counts import STATUSES
from fsl.tagging.review.records import Candidate

SPECTROGRAM_HEIGHT, PLOT_HEIGHT = 260, 180
HIGHLIGHT_COLOUR, UNSURE_COLOUR = "#5FE0FF", "#E69F00"
STATUS_COLOURS = dict(zip(STATUSES, (PRIMARY_COLOUR, UNSURE_COLOUR, NEUTRAL_COLOUR), strict=True))
VERDICT_COLOURS = {"true": PRIMARY_COLOUR, "unsure": UNSURE_COLOUR, "false": OUTLIER_COLOUR}
SCORE_BIN_COUNT = 40
# By title: the length in seconds, and the shortest total duration that uses the unit.
TIME_UNITS = {"hours": (3_600, 18_000), "minutes": (60, 300), "seconds": (1, 0)}


def plot_spectrogram(preview: CandidatePreview, candidate: Candidate) -> alt.LayerChart:
    """Plot the preview's image on its axes, with the candidate's interval outlined."""
    unit, unit_hertz = ("kHz", 1_000) if preview.max_hertz >= 2_000 else ("Hz", 1)
    top = preview.max_hertz / unit_hertz
    time_scale = alt.Scale(domain=[preview.start, preview.end], nice=False, zero=False)
    base = alt.Chart().encode(
        x=alt.X("start:Q", scale=time_scale, title="Time in the file (s)", axis=alt.Axis(grid=False, tickCount=8)),
        x2="end:Q",
        y=alt.Y("low:Q", scale=alt.Scale(domain=[0, top], nice=False), title=unit, axis=alt.Axis(grid=False)),
        y2="high:Q",
    )
    image_row = {"start": preview.start, "end": preview.end, "url": format_data_url(preview.png, "image/png")}
    image, outline = (
        base.properties(data=pd.DataFrame([{**row, "low": 0.0, "high": top}]))
        for row in (image_row, {"start": candidate.start, "end": candidate.end})
    )
    return alt.LayerChart(
        layer=[
            image.mark_image(aspect=False, aria=False, tooltip=None).encode(url="url:N"),
            outline.mark_rect(filled=False, stroke=HIGHLIGHT_COLOUR, strokeWidth=1.5, tooltip=None),
        ],
        height=SPECTROGRAM_HEIGHT,
        description="The candidate's spectrogram",
    )


def plot_scores(scores: pd.Series, verdicts: pd.DataFrame, threshold: float) -> alt.LayerChart:
    """Plot a histogram of the unlabelled candidates' `scores`, the `verdicts` at their scores, and `threshold`."""
    counts, edges = np.histogram(scores, SCORE_BIN_COUNT, (0, 1))
    x = alt.X("score:Q", title="Score", scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(tickCount=10, format=".1f"))
    ticks = [0, *(10**power for power in range(len(str(counts.max()))))]
    # The upper part of the plot is kept free for the verdicts.
    y_scale = alt.Scale(type="symlog", domain=[0, (max(1, int(counts.max())) + 1) ** 1.45], nice=False)
    bars = (
        alt.Chart(pd.DataFrame({"score": edges[:-1], "end": edges[1:], "count": counts}))
        .mark_rect(color=NEUTRAL_COLOUR, opacity=0.6)
        .encode(
            x=x,
            x2="end:Q",
            y=alt.Y("count:Q", title="Unlabelled candidates", scale=y_scale, axis=alt.Axis(values=ticks, format="d")),
            y2=alt.datum(0),
        )
    )
    points = [
        alt.Chart(verdicts.loc[verdicts.verdict == verdict, ["score", "verdict"]])
        .mark_point(filled=True, size=50, opacity=0.8)
        .encode(x=x, y=alt.value(6 + 16 * index), color=_encode_colour("verdict", VERDICT_COLOURS))
        for index, verdict in enumerate(VERDICT_COLOURS)
    ]
    rule = alt.Chart(pd.DataFrame({"score": [threshold]})).mark_rule(color=NEUTRAL_COLOUR, strokeDash=[5, 3], size=2)
    return alt.LayerChart(layer=[bars, rule.encode(x=x), *points], height=PLOT_HEIGHT)


def plot_counts_by_time(counts: pd.DataFrame) -> alt.Chart:
    """Plot the table of `count_by_time` as stacked bars."""
    if pd.api.types.is_datetime64_any_dtype(counts.start):
        x = alt.X("start:T", title="Time, from the files' names", scale=alt.Scale(type="utc"))
        counts = counts.assign(**{name: counts[name].dt.as_unit("ms").astype("int64") for name in ("start", "end")})
    else:
        unit = next(name for name, (_, limit) in TIME_UNITS.items() if counts.end.max() >= limit)
        counts = counts.assign(**{name: counts[name] / TIME_UNITS[unit][0] for name in ("start", "end")})
        x = alt.X("start:Q", title=f"Time through the files, in order ({unit})", scale=alt.Scale(nice=False))
    rows = counts.melt(["start", "end"], STATUSES, "status", "count")
    rows["top"] = rows.groupby("start")["count"].cumsum()
    chart: alt.Chart = (
        alt.Chart(rows.assign(bottom=rows.top - rows["count"]), height=PLOT_HEIGHT)
        .mark_rect()
        .encode(
            x=x,
            x2="end",
            y=alt.Y("top:Q", title="Detections", axis=alt.Axis(tickMinStep=1, format="d")),
            y2="bottom",
            color=_encode_colour("status", STATUS_COLOURS),
            tooltip=["status:N", "count:Q"],
        )
    )
    return chart


def plot_counts_by_file(counts: pd.DataFrame) -> alt.Chart:
    """Plot rows of `count_by_file` as stacked bars."""
    rows = counts.melt(["file"], STATUSES, "status", "count")
    axis = build_top_axis()
    axis.tickMinStep, axis.format = 1, "d"
    chart: alt.Chart = (
        alt.Chart(rows.assign(order=rows.status.map(STATUSES.index)), height=compute_chart_height(len(counts)))
        .mark_bar()
        .encode(
            x=alt.X("count:Q", title="Detections", axis=axis),
            # With no explicit order, Streamlit keeps the previous one when only the data changes.
            y=encode_category_axis("file", counts.file).sort(counts.file.tolist()),
            color=_encode_colour("status", STATUS_COLOURS),
            order="order:Q",
            tooltip=["file:N", "status:N", "count:Q"],
        )
    )
    return chart


def _encode_colour(field: str, colours: dict[str, str]) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=None, orient="bottom", offset=8))
