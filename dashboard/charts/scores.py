"""Charts of a run's summary."""

import json

import altair as alt
import pandas as pd

from dashboard.charts.chance import build_chance_rules, build_chance_ticks
from dashboard.charts.lines import (
    PADDED_SCALE,
    SCORE_COLUMNS,
    build_level_ticks,
    build_score_tooltips,
    build_series_layers,
    compute_upper_limit,
    encode_score_axis,
)
from dashboard.charts.palette import CLASS_COLOURS, METHOD_COLOURS, NEUTRAL_COLOUR, PRIMARY_COLOUR
from dashboard.charts.style import CHART_HEIGHT, compute_chart_height, encode_category_axis, encode_series
from dashboard.labels import INTERVALS, METRIC_NAMES, STRATUM_AXIS_TITLES, format_short_encoder_name

MAX_CHANGE_LABEL_LENGTH = 44


def compute_score_limit(summary: pd.DataFrame, metric: str) -> float:
    """Return an upper axis limit that fits every novel-class row of `metric`, so that all views share one scale."""
    return compute_upper_limit(summary[(summary.metric == metric) & (summary.classes == "novel")])


def plot_scores_by_stratum(
    rows: pd.DataFrame, *, series: str, stratum: str, metric: str, score_limit: float, interval: str = "classes"
) -> alt.LayerChart:
    """Plot a line with intervals over the levels of a stratum.

    Args:
        rows: Novel-class summary rows with a `positive_clips` column, whose cells differ only in `series`.
        series: The column with a line for each value: `support` or `method`.
        stratum: `polyphony` or `snr`.
        metric: A key of `METRIC_NAMES`.
        score_limit: The upper limit of the y axis.
        interval: A key of `INTERVALS`.
    """
    interval_columns = INTERVALS[interval].columns
    points = rows[(rows.stratum == stratum) & (rows.metric == metric)]
    points = points.assign(level=points.level.astype(int))
    clip_counts = points.groupby("level").positive_clips.max()
    count_labels = json.dumps([f"{count:,}" for count in clip_counts])
    label_expression = f"[datum.label, {count_labels}[indexof({clip_counts.index.tolist()}, datum.value)]]"
    level_axis = alt.X(
        "level:O",
        title=STRATUM_AXIS_TITLES[stratum],
        axis=alt.Axis(labelAngle=0, labelExpr=label_expression),
        scale=PADDED_SCALE,
    )
    columns = [series, "level", "mean", *interval_columns, "chance_level", "n_classes", "positive_clips"]
    layers = build_series_layers(
        points[columns],
        level_axis,
        encode_score_axis(METRIC_NAMES[metric], score_limit),
        series=series,
        metric=metric,
        interval_columns=interval_columns,
        extra_tooltips=(
            alt.Tooltip("positive_clips:Q", title="Positive clips", format=","),
            alt.Tooltip("n_classes:Q", title="Classes"),
        ),
    )
    return alt.LayerChart(layer=[*layers, *build_level_ticks(points, "level", level_axis)], height=CHART_HEIGHT)


def plot_base_and_novel_scores(rows: pd.DataFrame, *, category: str, metric: str) -> alt.LayerChart:
    """Plot a base and a novel bar for each value of the column `category`, in which alone the overall `rows` differ."""
    points = rows.loc[rows.metric == metric, [category, "classes", *SCORE_COLUMNS]]
    category_axis = encode_category_axis(category, points[category])
    colour, _ = encode_series("classes", "Classes", CLASS_COLOURS, points.classes)
    base = alt.Chart(points).encode(y=category_axis, yOffset="classes:N")
    bars = base.mark_bar().encode(
        x=alt.X("mean:Q", title=METRIC_NAMES[metric], scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(tickCount=5)),
        color=colour,
        tooltip=[alt.Tooltip(f"{category}:N"), *build_score_tooltips(metric)],
    )
    intervals = base.mark_rule(color=NEUTRAL_COLOUR, strokeWidth=2).encode(x="ci_low:Q", x2="ci_high:Q")
    chance_layers = build_chance_ticks(points, size=20, x="chance_level:Q", y=category_axis, yOffset="classes:N")
    height = compute_chart_height(points[category].nunique(), 48)
    return alt.LayerChart(layer=[bars, intervals, *chance_layers], height=height)


def plot_score_against_cost(points: pd.DataFrame, *, metric: str, score_limit: float) -> alt.LayerChart:
    """Plot each method's novel-class `mean` against its encoder's `milliseconds` per clip."""
    colour, shape = encode_series("method", "Method", METHOD_COLOURS, points.method)
    cost_domain = [points.milliseconds.min() / 3, points.milliseconds.max() * 3]
    cost_axis = alt.X(
        "milliseconds:Q",
        title="Time to embed a clip (ms)",
        scale=alt.Scale(type="log", domain=cost_domain, nice=False),
        axis=alt.Axis(format="~g", tickCount=5, grid=False),
    )
    score_axis = encode_score_axis(f"{METRIC_NAMES[metric]}, novel classes", score_limit)
    tooltip = [
        alt.Tooltip("encoder:N"),
        alt.Tooltip("method:N"),
        *build_score_tooltips(metric),
        alt.Tooltip("milliseconds:Q", format=".3"),
    ]
    markers = alt.Chart(points).mark_point(filled=True, size=110, opacity=1)
    encoders = points[["encoder", "milliseconds"]].drop_duplicates().sort_values("milliseconds")
    # Labels cycle through three vertical offsets, so that those of encoders with similar costs do not overlap.
    label_offsets = [8 + 14 * (index % 3) for index in range(len(encoders))]
    encoders = encoders.assign(name=encoders.encoder.map(format_short_encoder_name), top=label_offsets)
    labels = alt.Chart(encoders).encode(x=cost_axis)
    layers = [
        labels.mark_rule(
            color=NEUTRAL_COLOUR, opacity=0.35, y=alt.ExprRef("datum.top + 7"), y2=CHART_HEIGHT, aria=False
        ),
        labels.mark_text(color=NEUTRAL_COLOUR, y=alt.ExprRef("datum.top"), aria=False).encode(text="name:N"),
        markers.encode(x=cost_axis, y=score_axis, color=colour, shape=shape, tooltip=tooltip),
        *build_chance_rules(points),
    ]
    return alt.LayerChart(layer=layers, height=CHART_HEIGHT)


def plot_score_changes(rows: pd.DataFrame, *, title: str, category: str = "name") -> alt.LayerChart:
    """Plot the `change` for each value of the column `category`, its interval from `low` to `high`, and zero."""
    name_axis = encode_category_axis(category, rows[category], MAX_CHANGE_LABEL_LENGTH)
    base = alt.Chart(rows[[category, "change", "low", "high"]]).encode(y=name_axis)
    tooltip = [alt.Tooltip(f"{field}:Q", format="+.3f") for field in ("change", "low", "high")]
    zero_line = alt.Chart(pd.DataFrame({"change": [0]})).mark_rule(color=NEUTRAL_COLOUR, strokeDash=[4, 3])
    layers = [
        base.mark_rule(color=PRIMARY_COLOUR, strokeWidth=2).encode(x="low:Q", x2="high:Q"),
        base.mark_point(filled=True, size=80, opacity=1, color=PRIMARY_COLOUR).encode(
            x=alt.X("change:Q", title=title, axis=alt.Axis(tickCount=6)),
            tooltip=[alt.Tooltip(f"{category}:N"), *tooltip],
        ),
        zero_line.encode(x="change:Q"),
    ]
    return alt.LayerChart(layer=layers, height=compute_chart_height(len(rows), 26))
