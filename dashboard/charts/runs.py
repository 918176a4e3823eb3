"""Charts of stage times, training curves and nightly scores."""

import altair as alt
import pandas as pd

from dashboard.charts.chance import build_chance_rules
from dashboard.charts.palette import LOSS_COLOURS, METHOD_COLOURS, OUTLIER_COLOUR, PRIMARY_COLOUR
from dashboard.charts.style import CHART_HEIGHT, compute_chart_height, encode_category_axis, encode_series

MAX_DAYS_WITH_MARKERS = 90


def plot_stage_times(stages: pd.DataFrame) -> alt.Chart:
    """Plot the `seconds` of each stage by `name`, with a suffix on those that were `cached`."""
    rows = stages.assign(name=stages["name"] + stages.cached.map({True: " (cached)", False: ""}))
    bars: alt.Chart = alt.Chart(rows, height=compute_chart_height(len(rows), 26)).mark_bar(color=PRIMARY_COLOUR)
    return bars.encode(
        y=encode_category_axis("name", rows["name"]),
        x=alt.X("seconds:Q", title="Time (s)"),
        tooltip=list(stages.columns),
    )


def plot_training_curve(rows: pd.DataFrame) -> alt.Chart:
    """Plot `training_loss` and `validation_loss` by `step`."""
    losses = rows.melt("step", ["training_loss", "validation_loss"], "data", "loss")
    losses["data"] = losses["data"].str.removesuffix("_loss")
    colour, _ = encode_series("data", "Data", LOSS_COLOURS, losses["data"])
    lines: alt.Chart = alt.Chart(losses, height=220).mark_line(point=True)
    return lines.encode(
        x=alt.X("step:Q", title="Training step"),
        y=alt.Y("loss:Q", title="Loss", scale=alt.Scale(zero=False)),
        color=colour,
        tooltip=[alt.Tooltip("step:Q"), alt.Tooltip("loss:Q", format=".4f")],
    )


def plot_nightly_trend(nights: pd.DataFrame) -> alt.LayerChart:
    """Plot each `method`'s `score` by `date` with its `chance_level`, and circle the rows that are `flagged`."""
    colour, _ = encode_series("method", "Method", METHOD_COLOURS, nights.method)
    day_count = (pd.Timestamp(nights.date.max()) - pd.Timestamp(nights.date.min())).days
    axis = alt.Axis(format="%-d %b %Y", tickCount=max(1, min(day_count, 6)))
    base = alt.Chart(nights).encode(
        x=alt.X("date:T", title="Night", scale=alt.Scale(type="utc"), axis=axis),
        y=alt.Y("score:Q", title="F-measure", scale=alt.Scale(zero=False)),
        tooltip=[
            alt.Tooltip("method:N"),
            alt.Tooltip("score:Q", title="F-measure", format=".3f"),
            alt.Tooltip("run:N"),
        ],
    )
    lines = base.mark_line(point=day_count < MAX_DAYS_WITH_MARKERS).encode(color=colour)
    outliers = base.transform_filter("datum.flagged").mark_point(
        size=260, strokeWidth=2, color=OUTLIER_COLOUR, opacity=1
    )
    return alt.LayerChart(layer=[lines, outliers, *build_chance_rules(nights)], height=CHART_HEIGHT)
