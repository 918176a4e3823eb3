"""Filter widgets whose values are stored in the URL's query string, so that a view can be shared.

Streamlit's own binding omits default values from the URL. A link would then show another run once a newer one exists.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast
from urllib.parse import urlencode

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashboard.labels import HELP_TEXTS, METRIC_NAMES, format_filter_value, get_column_title
from dashboard.tables import list_recommendable_methods, select_rows
from fsl.analysis.hypothesis_tests import get_main_protocol
from fsl.store.schemas import CellKey

MAX_NUMBER_DIGITS = 9


@dataclass
class SelectionState:
    """One browser session's filter values, by query parameter."""

    # The last value that the user requested on any page, even if the current run lacks it.
    requested: dict[str, str] = field(default_factory=dict)
    # The values that the user changed since the last script run.
    changed: dict[str, str] = field(default_factory=dict)
    # The values of the widgets in the current script run.
    displayed: dict[str, str] = field(default_factory=dict)
    # The query parameters that the browser can send without having navigated.
    current_queries: list[dict[str, str]] = field(default_factory=list)


@contextlib.contextmanager
def sync_query_params(page_path: str) -> Iterator[None]:
    """Initialize the block's widgets from the URL, and then write their values to it.

    Only a change by the user adds a history entry, so that the Back button returns to the previous view.
    """
    state, query = _get_state(), st.query_params.to_dict()
    if query not in state.current_queries:
        state.requested.update(query)
    state.requested.update(state.changed)
    state.displayed = {}
    yield
    if state.changed:
        st.query_params.from_dict(state.displayed)
        state.changed, query = {}, state.displayed
    state.current_queries = [query, state.displayed]
    # Writing `st.query_params` always pushes a history entry, so defaults are added with `replaceState`.
    url = json.dumps(f"./{page_path}?{urlencode(state.displayed)}")
    st.html(f"<script>history.replaceState(history.state, '', {url})</script>", unsafe_allow_javascript=True)


def get_requested_value(key: str) -> str | None:
    """Return the last value of the filter `key` that the user requested on any page, even if this run lacks it."""
    return _get_state().requested.get(key)


def set_requested_value(key: str, value: str) -> None:
    """Request `value` for the filter `key` in later script runs."""
    _get_state().requested[key] = value


def select_option[Option](
    key: str,
    options: Sequence[Option],
    *,
    default: Option | None = None,
    format_option: Callable[[Option], str] = str,
    container: DeltaGenerator = st.sidebar,
) -> Option:
    """Show a select box for the filter `key` in `container`, and return its value.

    That is the requested value if it is in `options`, or else `default` if that is, or else the first option.
    """
    fallback = default if default is not None and default in options else options[0]
    value = next((option for option in options if str(option) == get_requested_value(key)), fallback)
    _show_widget(key, value, partial(container.selectbox, options=options, format_func=format_option))
    return value


def select_number(key: str, max_value: int, *, container: DeltaGenerator) -> int:
    """Show an input for the filter `key` in `container`, and return its value, from 1 to `max_value`."""
    text = get_requested_value(key) or ""
    is_valid = text.isdecimal() and len(text) <= MAX_NUMBER_DIGITS
    value = min(max(int(text), 1), max_value) if is_valid else 1
    _show_widget(key, value, partial(container.number_input, min_value=1, max_value=max_value))
    return value


def select_metric() -> str:
    """Show the metric filter, and return a key of `METRIC_NAMES`."""
    return select_option("metric", list(METRIC_NAMES), format_option=METRIC_NAMES.__getitem__)


def select_cell(summary: pd.DataFrame, *columns: str) -> CellKey:
    """Show a filter for each of the cell `columns`, and return a cell with their values.

    The defaults, and the values of the other columns, are those of the best cell at the smallest support size.
    """
    rows = select_rows(summary, stratum="all", metric="f_measure")
    candidates = select_rows(rows, n_support=rows.n_support.min(), protocol=get_main_protocol(rows.protocol.unique()))
    candidates = candidates.assign(is_control=~candidates.method.isin(list_recommendable_methods(candidates.method)))
    ranked = candidates.sort_values(["classes", "is_control", "mean"], ascending=[False, True, False])
    cell = ranked[list(CellKey.__annotations__)].head(1).to_dict("records")[0]
    for column in columns:
        format_option = partial(format_filter_value, column)
        options = rows[column].unique().tolist()
        cell[column] = select_option(column, options, default=cell[column], format_option=format_option)
    return cast(CellKey, cell)


def _get_state() -> SelectionState:
    return cast(SelectionState, st.session_state.setdefault("selection", SelectionState()))


def _show_widget(key: str, value: object, create_widget: Callable[..., object]) -> None:
    widget_key = f"widget {key}"

    def record_change() -> None:
        _get_state().changed[key] = str(st.session_state[widget_key])

    st.session_state[widget_key] = value
    _get_state().displayed[key] = str(value)
    create_widget(get_column_title(key), key=widget_key, on_change=record_change, help=HELP_TEXTS.get(key))
