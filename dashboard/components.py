"""Streamlit components that the pages share. Each one escapes user-supplied text."""

import contextlib
import html
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

import pandas as pd
import streamlit as st

from dashboard.audio_preview import AudioPreview
from dashboard.charts.style import AnyChart, build_spec
from dashboard.downloads import Provenance, export_csv, export_image, format_file_name
from dashboard.labels import CHANCE_NOTE, METRICS_WITH_CHANCE_LEVEL
from dashboard.method_columns import format_methods
from fsl.errors import ShotcallerError
from fsl.files.markup import escape_markdown, format_cells, format_data_url

MAX_TABLE_ROWS = 400
VISIBLE_ROW_COUNT = 12
MAX_UNWRAPPED_CELL_LENGTH = 20
SCROLL_HEIGHT = 340
# In pixels: the width of a y axis with long labels, and its title.
Y_AXIS_ALLOWANCE = 200
MIME_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf", "png": "image/png", "csv": "text/csv"}


class Link(str):
    """A table cell that is rendered as a hyperlink. It must be a URL that the dashboard built."""


@contextlib.contextmanager
def open_section(title: str | None = None, *, help_text: str | None = None) -> Iterator[None]:
    """Show the heading `title`, and show an exception from the block inline, so that later sections still render."""
    if title:
        st.subheader(escape_markdown(title), help=help_text, anchor=False)
    try:
        yield
    except ShotcallerError as error:
        st.warning(escape_markdown(str(error)))
    except Exception:
        # A corrupt file that still parses can raise any exception type.
        logging.getLogger(__name__).exception("Failed to render the section with title=%r", title)
        st.error("This section failed to render. Run `shotcaller verify` to check the run's files.")


def show_caption(text: str) -> None:
    """Show `text` as a caption, without interpreting Markdown."""
    st.caption(escape_markdown(text))


def show_chance_note(metric: str) -> None:
    """Explain the chance-level marks, which charts have only for some metrics."""
    if metric in METRICS_WITH_CHANCE_LEVEL:
        show_caption(CHANCE_NOTE)


def show_chart(chart: AnyChart, *, height: int | None = None) -> None:
    """Show `chart` at the container's width, up to about its own if it has one. It scrolls within `height` pixels."""
    spec = build_spec(chart)
    plot_width = spec.pop("width", None)
    # By default Streamlit includes the axes and legend in the chart's height, which leaves a small chart no plot area.
    spec["autosize"] = {"type": "fit-x", "contains": "padding"}
    spec["padding"] = {"top": 12, "bottom": 1, "left": 2, "right": 6}
    max_width: int | Literal["stretch"] = plot_width + Y_AXIS_ALLOWANCE if isinstance(plot_width, int) else "stretch"
    with st.container(height=height or "content", width=max_width, border=False):
        st.vega_lite_chart(spec=spec, width="stretch")


def show_downloadable_chart(
    chart: AnyChart, data: pd.DataFrame, name: str, provenance: Provenance, *, scrollable: bool = False
) -> None:
    """Show `chart`, with buttons that download it as images and its `data` as CSV. `name` is unique on the page."""
    overflows = scrollable and isinstance(chart.height, int) and chart.height > SCROLL_HEIGHT
    show_chart(chart, height=SCROLL_HEIGHT if overflows else None)
    with st.container(horizontal=True, horizontal_alignment="right", vertical_alignment="center"):
        if overflows:
            show_caption(f"Scroll for all {len(data):,}.")
        for extension in ("svg", "pdf", "png"):
            show_download_button(
                name, provenance, extension, partial(_export_chart, chart, name, provenance, extension)
            )
        show_download_button(name, provenance, "csv", partial(export_csv, data, provenance))


def show_table(rows: pd.DataFrame, name: str, provenance: Provenance, *, scrollable: bool = True) -> None:
    """Show up to `MAX_TABLE_ROWS` of `rows`, with a button that downloads them all. `name` is unique on the page."""
    header, *body = format_cells(format_methods(rows.head(MAX_TABLE_ROWS)), lambda text: text)
    header_html = "".join(f"<th>{html.escape(text)}</th>" for text in header)
    body_html = "".join(f"<tr>{''.join(map(_format_table_cell, row))}</tr>" for row in body)
    css_classes = "data-table scrollable" if scrollable else "data-table"
    st.html(f'<div class="{css_classes}"><table><tr>{header_html}</tr>{body_html}</table></div>')
    with st.container(horizontal=True, horizontal_alignment="right", vertical_alignment="center"):
        if len(rows) > MAX_TABLE_ROWS:
            show_caption(f"The first {MAX_TABLE_ROWS} of {len(rows):,} rows. The CSV has them all.")
        elif scrollable and len(rows) > VISIBLE_ROW_COUNT:
            show_caption(f"Scroll for all {len(rows)} rows.")
        show_download_button(name, provenance, "csv", partial(export_csv, rows, provenance))


def show_clips(cards: Sequence[tuple[AudioPreview | None, list[str]]]) -> None:
    """Show each card's preview and caption lines. One HTML element renders faster than an `st.audio` per clip."""
    figures = "".join(_format_clip_card(preview, caption_lines) for preview, caption_lines in cards)
    st.html(f'<div class="clips">{figures}</div>')


def _format_table_cell(text: str) -> str:
    if isinstance(text, Link):
        return f'<td><a href="{html.escape(text)}" target="_blank" rel="noreferrer">Open</a></td>'
    attributes = ' class="no-wrap"' if len(text) < MAX_UNWRAPPED_CELL_LENGTH else ""
    return f"<td{attributes}>{html.escape(text)}</td>"


def _format_clip_card(preview: AudioPreview | None, caption_lines: list[str]) -> str:
    caption = f"<figcaption>{'<br>'.join(map(html.escape, caption_lines))}</figcaption>"
    if preview is None:
        return f"<figure>{caption}</figure>"
    image = f'<img alt="Spectrogram" src="{format_data_url(preview.png, "image/png")}">'
    player = f'<audio controls preload="none" src="{format_data_url(preview.wav, "audio/wav")}"></audio>'
    return f"<figure>{image}{player}{caption}</figure>"


def _export_chart(chart: AnyChart, name: str, provenance: Provenance, extension: str) -> bytes:
    return export_image(build_spec(chart), name, provenance, extension)


def show_download_button(
    name: str, provenance: Provenance, extension: str, export: Callable[[], bytes], *, label: str | None = None
) -> None:
    """Show a button that downloads the result of `export`. The default `label` is the `extension` in upper case."""
    st.download_button(
        label or extension.upper(),
        export,
        format_file_name(name, provenance, extension),
        MIME_TYPES.get(extension, "text/plain"),
        key=f"download {name} {extension}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )
