"""Charts with a mark for each class."""

import altair as alt
import pandas as pd

from dashboard.charts.abbreviation import build_label_expression
from dashboard.charts.chance import CHANCE_TOOLTIP, build_chance_ticks
from dashboard.charts.palette import CLASS_COLOURS, NEUTRAL_COLOUR, PRIMARY_COLOUR
from dashboard.charts.style import build_top_axis, compute_chart_height, encode_category_axis, encode_series
from dashboard.labels import ALL_METRIC_NAMES, METRIC_NAMES, METRICS_WITH_CHANCE_LEVEL

# In pixels.
MAX_MATRIX_SIDE = 640
MAX_MATRIX_LABEL_LENGTH = 26


def plot_class_scores(rows: pd.DataFrame, *, metric: str) -> alt.LayerChart:
    """Plot each `label`'s `mean`, its interval from `low` to `high`, and its `chance_level`."""
    rows = rows.sort_values("mean", ascending=False)
    class_axis = encode_category_axis("label", rows.label)
    colour, _ = encode_series("classes", "Classes", CLASS_COLOURS, rows.classes)
    base = alt.Chart(rows).encode(y=class_axis)
    bars = base.mark_bar().encode(
        x=alt.X("mean:Q", title=ALL_METRIC_NAMES[metric], scale=alt.Scale(domain=[0, 1]), axis=build_top_axis()),
        color=colour.legend(None),
        tooltip=[
            alt.Tooltip("label:N", title="Class"),
            alt.Tooltip("mean:Q", title=ALL_METRIC_NAMES[metric], format=".3f"),
            *([CHANCE_TOOLTIP] if metric in METRICS_WITH_CHANCE_LEVEL else []),
            alt.Tooltip("positives:Q", title="Positive clips" if metric in METRIC_NAMES else "Positives", format=","),
        ],
    )
    intervals = base.mark_rule(color=NEUTRAL_COLOUR, strokeWidth=2).encode(x="low:Q", x2="high:Q")
    chance_layers = build_chance_ticks(rows, size=20, x="chance_level:Q", y=class_axis)
    return alt.LayerChart(layer=[bars, intervals, *chance_layers], height=compute_chart_height(len(rows)))


def stack_confusion_matrix(matrix: pd.DataFrame) -> pd.DataFrame:
    """Return `matrix` in long form, with the columns `true`, `predicted` and `share`."""
    return matrix.rename_axis(index="true", columns="predicted").stack().rename("share").reset_index()


def plot_confusion_matrix(matrix: pd.DataFrame, *, base_class_count: int) -> alt.LayerChart:
    """Plot `matrix`, of shape (true, predicted), with dividing lines after the first `base_class_count` labels."""
    labels = list(matrix.index)
    entries = stack_confusion_matrix(matrix)
    side_length = min(max(240, 14 * len(labels)), MAX_MATRIX_SIDE)
    axis = alt.Axis(
        labelFontSize=min(10, side_length / len(labels)),
        labelLimit=0,
        labelExpr=build_label_expression(labels, MAX_MATRIX_LABEL_LENGTH),
        ticks=False,
        # Labels are omitted only where a narrow viewport compresses the columns.
        labelOverlap="greedy",
        labelSeparation=-1,
        labelFlush=False,
        grid=False,
    )
    x = alt.X("predicted:N", title="Predicted label", scale=alt.Scale(domain=labels), axis=axis)
    y = alt.Y("true:N", title="True label", scale=alt.Scale(domain=labels), axis=axis)
    # With opacity, a zero entry has the background colour of either theme.
    opacity = alt.Opacity(
        "share:Q",
        title="Per clip",
        scale=alt.Scale(type="sqrt", domain=[0, 1], range=[0, 1], clamp=True),
        legend=alt.Legend(values=[0.02, 0.1, 0.3, 0.6, 1], symbolType="square", format=".2f", orient="top"),
    )
    tooltip = [
        alt.Tooltip("true:N"),
        alt.Tooltip("predicted:N"),
        alt.Tooltip("share:Q", title="Per clip", format=".3f"),
    ]
    heatmap = alt.Chart(entries[entries.share > 0.001]).mark_rect(color=PRIMARY_COLOUR, aria=False)
    first_novel_label = labels[base_class_count : base_class_count + 1]
    boundary = pd.DataFrame({"true": first_novel_label, "predicted": first_novel_label})
    divider = alt.Chart(boundary).mark_rule(color=CLASS_COLOURS["novel"])
    layers = [
        heatmap.encode(x=x, y=y, opacity=opacity, tooltip=tooltip),
        divider.encode(x=alt.X("predicted:N", bandPosition=0)),
        divider.encode(y=alt.Y("true:N", bandPosition=0)),
    ]
    # A browser renders thousands of rectangles much faster on a canvas than as SVG.
    embed_options = {"embedOptions": {"renderer": "canvas"}}
    return alt.LayerChart(layer=layers, width=side_length, height=side_length, usermeta=embed_options)
