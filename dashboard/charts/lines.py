"""Line charts of scores, with an interval at each point."""

from collections.abc import Mapping

import altair as alt
import pandas as pd

from dashboard.charts.abbreviation import build_label_expression
from dashboard.charts.chance import CHANCE_TOOLTIP, build_chance_rules, build_chance_ticks
from dashboard.charts.palette import ENCODER_COLOURS, METHOD_COLOURS, SUPPORT_COLOURS
from dashboard.charts.style import CHART_HEIGHT, encode_series
from dashboard.labels import (
    ALL_METRIC_NAMES,
    CLASS_SET_NAMES,
    METRICS_WITH_CHANCE_LEVEL,
    SUPPORT_NAMES,
    get_column_title,
)
from fsl.config.annotated import FIRST_N

PADDED_SCALE = alt.Scale(paddingInner=0.7, paddingOuter=0.2)
SCORE_COLUMNS = ["mean", "ci_low", "ci_high", "chance_level"]
MAX_VALUE_LABEL_LENGTH = 24
# Longer x labels, in characters and in total, are rotated.
MAX_HORIZONTAL_LABELS_LENGTH = 40
SERIES_COLOURS: Mapping[str, Mapping[str, str]] = {
    "method": METHOD_COLOURS,
    "encoder": ENCODER_COLOURS,
    "support": {SUPPORT_NAMES[name]: colour for name, colour in SUPPORT_COLOURS.items()},
}


def plot_scores_by_size(
    rows: pd.DataFrame, *, metric: str, score_limit: float, x_title: str = "Support size (clips)"
) -> alt.LayerChart:
    """Plot a line per method over `n_support`, from the overall novel-class `rows` of one encoder and condition."""
    points = rows.loc[rows.metric == metric, ["method", "n_support", *SCORE_COLUMNS]]
    size_axis = alt.X("n_support:O", title=x_title, axis=alt.Axis(labelAngle=0), scale=PADDED_SCALE)
    score_axis = encode_score_axis(f"{ALL_METRIC_NAMES[metric]}, novel classes", score_limit)
    layers = build_series_layers(points, size_axis, score_axis, series="method", metric=metric)
    return alt.LayerChart(layer=[*layers, *build_level_ticks(points, "n_support", size_axis)], height=CHART_HEIGHT)


def plot_tagger_scores(rows: pd.DataFrame, *, metric: str) -> alt.LayerChart:
    """Plot `metric` over `n_support`, from the summary `rows` of the method `tagger`."""
    points = rows[rows.metric == metric]
    # A single class has only the interval over episodes.
    points = points.assign(
        ci_low=points.ci_low.fillna(points.episode_ci_low), ci_high=points.ci_high.fillna(points.episode_ci_high)
    )
    unit = "annotations" if FIRST_N in set(points.protocol) else "recordings"
    return plot_scores_by_size(points, metric=metric, score_limit=1, x_title=f"Support size ({unit})")


def plot_scores_by_session(rows: pd.DataFrame, *, metric: str) -> alt.LayerChart:
    """Plot a line per method over `session`, from the overall `rows` of one class set, whose cells differ in method."""
    points = rows.loc[rows.metric == metric, ["method", "session", *SCORE_COLUMNS]]
    session_axis = alt.X("session:O", title="Session", axis=alt.Axis(labelAngle=0), scale=PADDED_SCALE)
    title = f"{ALL_METRIC_NAMES[metric]}, {CLASS_SET_NAMES[rows.classes.iloc[0]].lower()}"
    score_axis = encode_score_axis(title, compute_upper_limit(points))
    layers = build_series_layers(points, session_axis, score_axis, series="method", metric=metric)
    return alt.LayerChart(layer=[*layers, *build_level_ticks(points, "session", session_axis)], height=CHART_HEIGHT)


def plot_study_scores(rows: pd.DataFrame, *, x: str, series: str, metric: str) -> alt.LayerChart:
    """Plot a line for each value of the column `series` over the column `x`. `rows` has one row for each pair."""
    # Vega would parse the dots of a swept key as a nested field.
    series_field = series if series in SERIES_COLOURS else "series"
    points = rows[SCORE_COLUMNS].assign(value=rows[x].astype(str), **{series_field: rows[series].astype(str)})
    values = [str(size) for size in sorted(set(rows[x]))] if x == "n_support" else points.value.unique().tolist()
    is_rotated = len(values) * max(map(len, values)) > MAX_HORIZONTAL_LABELS_LENGTH
    axis = alt.Axis(
        labelAngle=-30 if is_rotated else 0,
        labelLimit=0,
        labelOverlap=False,
        labelExpr=build_label_expression(values, MAX_VALUE_LABEL_LENGTH, are_methods=x == "methods"),
    )
    value_axis = alt.X("value:O", title=get_column_title(x), sort=values, axis=axis, scale=PADDED_SCALE)
    title = f"{ALL_METRIC_NAMES[metric]}, {CLASS_SET_NAMES[rows.classes.iloc[0]].lower()}"
    score_axis = encode_score_axis(title, compute_upper_limit(points))
    layers = build_series_layers(
        points, value_axis, score_axis, series=series_field, metric=metric, legend_title=get_column_title(series)
    )
    return alt.LayerChart(layer=[*layers, *build_level_ticks(points, "value", value_axis)], height=CHART_HEIGHT)


def plot_precision_recall(rows: pd.DataFrame) -> alt.LayerChart:
    """Plot each `method`'s `precision` by `recall` with its interval, and a dashed line at the highest `prevalence`."""
    points = rows[["method", "recall", "precision", "ci_low", "ci_high"]]
    colour, _ = encode_series("method", "Method", METHOD_COLOURS, points.method)
    unit_scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(tickCount=5)
    base = alt.Chart(points).encode(x=alt.X("recall:Q", title="Recall", scale=unit_scale, axis=axis), color=colour)
    title = f"Precision, {CLASS_SET_NAMES[rows.classes.iloc[0]].lower()}"
    layers = [
        base.mark_area(opacity=0.08, aria=False).encode(y="ci_low:Q", y2="ci_high:Q"),
        base.mark_line(strokeWidth=2).encode(
            y=alt.Y("precision:Q", title=title, scale=unit_scale, axis=axis), tooltip=[alt.Tooltip("method:N")]
        ),
        *build_chance_rules(pd.DataFrame({"chance_level": [rows.prevalence.max()]})),
    ]
    return alt.LayerChart(layer=layers, height=CHART_HEIGHT)


def compute_upper_limit(points: pd.DataFrame) -> float:
    """Return an upper axis limit that fits every score, interval and chance level in `points`."""
    limit = points.filter([*SCORE_COLUMNS, "episode_ci_high"]).max().max()
    return float(limit) if limit > 0 else 1.0


def encode_score_axis(title: str, score_limit: float) -> alt.Y:
    """Return a y encoding of `mean`, from 0 to at least `score_limit`."""
    scale = alt.Scale(domain=[0, score_limit], nice=True)
    return alt.Y("mean:Q", title=title, axis=alt.Axis(tickCount=6), scale=scale)


def build_score_tooltips(metric: str, interval_columns: tuple[str, str] = ("ci_low", "ci_high")) -> list[alt.Tooltip]:
    """Return tooltips for `mean`, its interval, and the chance level if `metric` has one."""
    low_column, high_column = interval_columns
    titles = {"mean": ALL_METRIC_NAMES[metric], low_column: "Interval from", high_column: "Interval to"}
    tooltips = [alt.Tooltip(f"{field}:Q", title=title, format=".3f") for field, title in titles.items()]
    return [*tooltips, CHANCE_TOOLTIP] if metric in METRICS_WITH_CHANCE_LEVEL else tooltips


def build_level_ticks(points: pd.DataFrame, column: str, x_axis: alt.X) -> list[alt.Chart]:
    """Return a mark at the highest chance level for each value of `column`, which `x_axis` encodes."""
    chance_levels = points.groupby(column, as_index=False, sort=False).chance_level.max()
    return build_chance_ticks(chance_levels, size=44, x=x_axis, y="chance_level:Q")


def build_series_layers(
    points: pd.DataFrame,
    x_axis: alt.X,
    score_axis: alt.Y,
    *,
    series: str,
    metric: str,
    legend_title: str | None = None,
    interval_columns: tuple[str, str] = ("ci_low", "ci_high"),
    extra_tooltips: tuple[alt.Tooltip, ...] = (),
) -> list[alt.Chart]:
    """Return the intervals, lines and markers of `points`, with a colour for each value of the column `series`."""
    if series == "support":
        points = points.assign(support=points.support.map(SUPPORT_NAMES))
    title = legend_title or get_column_title(series)
    reserved_colours = SERIES_COLOURS.get(series, {})
    colour, shape = encode_series(series, title, reserved_colours, points[series])
    # The horizontal offset prevents the intervals of different series from overlapping.
    series_offset = alt.XOffset(f"{series}:N", sort=list(reserved_colours) or None)
    base = alt.Chart(points).encode(x=x_axis, xOffset=series_offset, color=colour)
    tooltip = [alt.Tooltip(f"{series}:N", title=title), *build_score_tooltips(metric, interval_columns)]
    low_column, high_column = interval_columns
    return [
        base.mark_rule(opacity=0.7, strokeWidth=1.5).encode(y=f"{low_column}:Q", y2=f"{high_column}:Q"),
        base.mark_line(strokeWidth=2).encode(y=score_axis),
        base.mark_point(filled=True, size=70, opacity=1).encode(
            y=score_axis, shape=shape, tooltip=[*tooltip, *extra_tooltips]
        ),
    ]
