"""File names and contents of downloaded charts and tables. Each identifies its run and filters."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from dashboard.charts.style import ChartSpec
from dashboard.method_columns import flag_methods
from fsl.config.method_registry import format_method_name
from fsl.files.csv_export import format_spreadsheet_csv

EXPORT_WIDTH = 560
MAX_SUBTITLE_LINE_LENGTH = 100
# File systems limit a name to 255 bytes, and browsers append a suffix during a download.
MAX_STEM_BYTES = 200


@dataclass(frozen=True)
class Provenance:
    """The run that a chart or table comes from, that run's warnings, and the filters that selected the rows."""

    run_id: str = ""
    warnings: tuple[str, ...] = ()
    filters: Mapping[str, object] = field(default_factory=dict)
    # What the scores were measured on, and at what prevalence.
    origin: str = ""
    # `study_id` if `run_id` is that of a study.
    id_field: str = "run_id"

    @property
    def fields(self) -> dict[str, object]:
        """`run_id`, unless the data spans all runs, followed by the filters."""
        return {self.id_field: self.run_id, **self.filters} if self.run_id else dict(self.filters)

    @property
    def notes(self) -> list[str]:
        """The origin, if there is one, and the warnings."""
        return [note for note in (self.origin, *self.warnings) if note]

    def add_filters(self, **filters: object) -> Self:
        """Return a copy that also has `filters`."""
        return replace(self, filters={**self.filters, **filters})


def format_file_name(name: str, provenance: Provenance, extension: str) -> str:
    """Return a portable file name that joins `name` and the values of `provenance.fields`."""
    parts = [re.sub(r"\W+", "-", str(part)).strip("-") for part in (name, *provenance.fields.values())]
    stem = "_".join(parts).encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    return f"{stem}.{extension}"


def export_csv(table: pd.DataFrame, provenance: Provenance) -> bytes:
    """Return `table` as CSV, with a column for each of `provenance.fields` that it lacks, and for the origin.

    A table that names methods also gets the column `uses_unlabelled_audio`.
    """
    absent_fields = {name: value for name, value in provenance.fields.items() if name not in table}
    table = flag_methods(table.assign(**absent_fields))
    if provenance.origin:
        table = table.assign(origin=provenance.origin)
    return format_spreadsheet_csv(table, provenance.warnings)


def export_image(spec: ChartSpec, name: str, provenance: Provenance, extension: str) -> bytes:
    """Return the chart `spec` as `svg`, `png` or `pdf`, with the title `name` and `provenance` as its subtitle."""
    from dashboard.images import convert_svg, render_svg

    description = ", ".join(
        f"{key}={format_method_name(str(value)) if key == 'method' else value}"
        for key, value in provenance.fields.items()
    )
    subtitle = wrap_paragraphs([description, *provenance.notes], MAX_SUBTITLE_LINE_LENGTH)
    title = {"text": name, "subtitle": subtitle, "anchor": "start", "subtitleFontSize": 11}
    return convert_svg(render_svg({"width": EXPORT_WIDTH, **spec, "title": title}), extension)


def wrap_paragraphs(paragraphs: Iterable[str], line_length: int) -> list[str]:
    """Return the lines of `paragraphs`, wrapped at `line_length` characters. Vega does not wrap text."""
    return [
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(paragraph, line_length, break_long_words=False, break_on_hyphens=False)
    ]
