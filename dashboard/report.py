"""A run or a study as one self-contained HTML file, with its tables and figures as files beside it."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from dashboard.charts.style import ChartSpec, build_spec
from dashboard.downloads import Provenance, export_csv, wrap_paragraphs
from dashboard.figures import Figure, generate_figures, generate_study_figures
from dashboard.images import convert_svg, render_svg
from dashboard.method_columns import format_methods
from dashboard.report_content import build_run_content, build_study_content
from dashboard.tables import CachedRun
from fsl.analysis.score_notes import describe_clip_origin, describe_tagger_origin
from fsl.config.tagger import TAGGER
from fsl.errors import ShotcallerError
from fsl.files.markup import escape_markdown, format_cells, format_latex_table, format_markdown_table
from fsl.files.outputs import check_outputs, write_output
from fsl.runs import Run
from fsl.runs.study import Study

FIGURE_DIRECTORY_NAME = "figures"
MAX_FIGURE_NAME_LENGTH = 60
MAX_FOOTNOTE_LINE_LENGTH = 105
FOOTNOTE_STYLE = {"orient": "bottom", "anchor": "start", "frame": "bounds", "fontSize": 9, "fontWeight": "normal"}


@dataclass(frozen=True)
class RenderedFigure:
    """A figure whose charts are converted on another thread. Each has its SVG, and its PDF if that was requested."""

    figure: Figure
    images: list[Future[dict[str, bytes]]]

    @property
    def svg_images(self) -> list[str]:
        """Each chart's SVG. This blocks until they are converted."""
        return [image.result()["svg"].decode() for image in self.images]


def write_report(source: Run | Study, output_path: Path, *, overwrite: bool = False) -> Path:
    """Write `report.html`, tables and figures into the directory `output_path`, or only the page if it ends in `.html`.

    Unless `overwrite` is set, nothing is written if any of the files was edited, or not written by Shotcaller.
    """
    is_page_only = output_path.suffix == ".html"
    page_path = output_path if is_page_only else output_path / "report.html"
    check_outputs([page_path], overwrite=overwrite)
    source = source if isinstance(source, Study) else CachedRun(source.path, source.home)
    if source.summary.empty:
        kind = "study" if isinstance(source, Study) else "run"
        raise ShotcallerError(f"The {kind} {source.id} built a data set, and has no scores to report.")
    clip_provenance, tagger_provenance = (
        Provenance(warnings=tuple(source.cautions), origin=describe(source))
        for describe in (describe_clip_origin, describe_tagger_origin)
    )
    # The conversions release the GIL, so they overlap with the computation of the tables.
    with _open_executor() as executor:
        figures = []
        for figure in generate_study_figures(source) if isinstance(source, Study) else generate_figures(source):
            notes = (tagger_provenance if figure.is_about_tagger else clip_provenance).notes
            specs = [_add_footnote(build_spec(chart), notes) for chart in figure.charts]
            extensions = ("svg",) if is_page_only else ("svg", "pdf")
            figures.append(
                RenderedFigure(figure, [executor.submit(_convert_chart, spec, extensions) for spec in specs])
            )
        content = build_study_content(source) if isinstance(source, Study) else build_run_content(source)
        files = {}
        if not is_page_only:
            files = {name: render_text().encode() for name, render_text in content.text_renderers.items()}
            for name, table in content.tables.items():
                files |= _render_table(table, name, tagger_provenance if name.startswith(TAGGER) else clip_provenance)
            files |= _collect_figure_files(figures)
        html = _render_page(
            content.template_name,
            source=source,
            origins=[item.origin for item in (clip_provenance, tagger_provenance) if item.origin],
            figures=figures,
            **content.variables,
        )
    contents = {page_path: html.encode()} | {output_path / name: data for name, data in files.items()}
    check_outputs(contents, overwrite=overwrite)
    for path, data in contents.items():
        write_output(path, data, overwrite=overwrite)
    return page_path


@contextmanager
def _open_executor() -> Iterator[ThreadPoolExecutor]:
    """Yield an executor that cancels its queued tasks on exit, so that an error or Ctrl-C does not wait for them."""
    executor = ThreadPoolExecutor(max_workers=2)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def _convert_chart(spec: ChartSpec, extensions: Iterable[str]) -> dict[str, bytes]:
    svg = render_svg(spec)
    return {extension: convert_svg(svg, extension) for extension in extensions}


def _add_footnote(spec: ChartSpec, notes: list[str]) -> ChartSpec:
    """Return `spec` with `notes` below it, since a figure's file is shared without the page."""
    return {**spec, "title": {"text": wrap_paragraphs(notes, MAX_FOOTNOTE_LINE_LENGTH), **FOOTNOTE_STYLE}}


def _collect_figure_files(figures: list[RenderedFigure]) -> dict[str, bytes]:
    """Return each chart's files, named by the number and title of its figure, and its index if there are several."""
    files = {}
    for number, rendered in enumerate(figures, start=1):
        name = re.sub(r"[^a-z0-9]+", "-", rendered.figure.title.lower())[:MAX_FIGURE_NAME_LENGTH].strip("-")
        for index, image in enumerate(rendered.images, start=1):
            stem = f"{number:02}-{name}-{index}" if len(rendered.images) > 1 else f"{number:02}-{name}"
            for extension, data in image.result().items():
                files[f"{FIGURE_DIRECTORY_NAME}/{stem}.{extension}"] = data
    return files


def _render_page(template_name: str, **variables: object) -> str:
    loader = jinja2.PackageLoader("dashboard")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["cells"] = lambda table: format_cells(format_methods(table), str)
    return environment.get_template(template_name).render(variables)


def _render_table(table: pd.DataFrame, name: str, provenance: Provenance) -> dict[str, bytes]:
    notes = "".join(f"\n{escape_markdown(note)}\n" for note in provenance.notes)
    comments = "".join(f"% {' '.join(note.split())}\n" for note in provenance.notes)
    formatted_table = format_methods(table)
    return {
        f"{name}.csv": export_csv(table, provenance),
        f"{name}.md": (format_markdown_table(formatted_table) + notes).encode(),
        f"{name}.tex": (comments + format_latex_table(formatted_table)).encode(),
    }
