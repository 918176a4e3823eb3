"""Chart layers that mark the chance level. Each function returns no layer if no row has a `chance_level`."""

import altair as alt
import pandas as pd

from dashboard.charts.palette import CHANCE_COLOUR

DASH_PATTERN = [4, 2]
CHANCE_TOOLTIP = alt.Tooltip("chance_level:Q", title="Chance level", format=".3f")


def build_chance_ticks(rows: pd.DataFrame, *, size: int, **channels: alt.SchemaBase | str) -> list[alt.Chart]:
    """Return a tick of `size` pixels for each row. One of the encoding `channels` must be `chance_level:Q`."""
    if rows.chance_level.isna().all():
        return []
    # A tick is a filled rectangle, so only its outline can be dashed. The dashes of its two long sides coincide only
    # if `size` is 2 more than a multiple of 6.
    ticks = alt.Chart(rows).mark_tick(
        orient="vertical" if channels.get("x") == "chance_level:Q" else "horizontal",
        size=size,
        thickness=0.01,
        stroke=CHANCE_COLOUR,
        strokeWidth=2,
        strokeDash=DASH_PATTERN,
        opacity=1,
    )
    return [ticks.encode(**channels, tooltip=[CHANCE_TOOLTIP])]


def build_chance_rules(rows: pd.DataFrame) -> list[alt.Chart]:
    """Return a labelled horizontal line for each distinct `chance_level`, rounded to two decimals."""
    levels = rows[["chance_level"]].dropna()
    if levels.empty:
        return []
    base = alt.Chart(levels.groupby(levels.chance_level.round(2).to_numpy()).max()).encode(y="chance_level:Q")
    label = base.mark_text(text="chance", color=CHANCE_COLOUR, x=3, dy=-7, align="left", aria=False)
    rule = base.mark_rule(color=CHANCE_COLOUR, strokeWidth=1.5, strokeDash=DASH_PATTERN)
    return [rule.encode(tooltip=[CHANCE_TOOLTIP]), label]
