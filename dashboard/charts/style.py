"""Encodings, axes and sizes that all charts share."""

from collections.abc import Iterable, Mapping

import altair as alt

from dashboard.charts.abbreviation import build_label_expression
from dashboard.charts.palette import FALLBACK_COLOURS

type AnyChart = alt.Chart | alt.LayerChart
type ChartSpec = dict[str, object]

CHART_HEIGHT = 300
MAX_AXIS_LABEL_LENGTH = 30
MAX_LEGEND_LABEL_LENGTH = 24
SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left", "triangle-right")

alt.data_transformers.disable_max_rows()
# Schema validation takes most of the time to build a chart. The tests compile each chart instead.
alt.utils.schemapi.disable_debug_mode()


def build_spec(chart: AnyChart) -> ChartSpec:
    """Return the Vega-Lite specification of `chart`, without validating it."""
    return dict(chart.to_dict(validate=False))


def encode_series(
    field: str, title: str, reserved_colours: Mapping[str, str], values: Iterable[str]
) -> tuple[alt.Color, alt.Shape]:
    """Return the colour and shape encodings of the nominal column `field`, with a legend named `title`.

    A value in `reserved_colours` has the same colour and shape in every chart. The other `values` get fallback
    colours in alphabetical order.
    """
    present = set(values)
    colours = dict(reserved_colours)
    for index, value in enumerate(sorted(present - colours.keys())):
        colours[value] = FALLBACK_COLOURS[index % len(FALLBACK_COLOURS)]
    shapes = {value: SHAPES[index % len(SHAPES)] for index, value in enumerate(colours)}
    domain = [value for value in colours if value in present]
    legend = alt.Legend(
        title=title,
        orient="bottom",
        columns=2 if max(map(len, domain), default=0) > 12 else 3,
        symbolOpacity=1,
        offset=8,
        labelLimit=0,
        labelExpr=build_label_expression(domain, MAX_LEGEND_LABEL_LENGTH, are_methods=field == "method"),
    )
    colour_scale = alt.Scale(domain=domain, range=[colours[value] for value in domain])
    shape_scale = alt.Scale(domain=domain, range=[shapes[value] for value in domain])
    return (
        alt.Color(f"{field}:N", scale=colour_scale, legend=legend),
        alt.Shape(f"{field}:N", scale=shape_scale, legend=legend),
    )


def encode_category_axis(field: str, labels: Iterable[str], max_length: int = MAX_AXIS_LABEL_LENGTH) -> alt.Y:
    """Return a y encoding of `field` in row order. Its `labels` are abbreviated to `max_length` characters."""
    label_expression = build_label_expression(labels, max_length, are_methods=field == "method")
    axis = alt.Axis(labelLimit=0, labelExpr=label_expression, labelOverlap=False, labelFlush=False)
    return alt.Y(f"{field}:N", title=None, sort=None, axis=axis)


def build_top_axis() -> alt.Axis:
    """Return an x axis above the plot, which stays visible when the bottom of a tall chart is scrolled out of view."""
    return alt.Axis(orient="top", tickCount=5)


def compute_chart_height(row_count: int, row_height: int = 22) -> int:
    """Return the plot height in pixels for `row_count` rows of `row_height` pixels."""
    return max(60, row_height * row_count)
