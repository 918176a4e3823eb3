"""`shotcaller report`."""

from pathlib import Path
from typing import Annotated

import typer

from shotcaller.cli.options import HomeOption, OverwriteOption, parse_absolute_path
from shotcaller.cli.output import print_lines


def report_command(
    name: Annotated[
        str, typer.Argument(metavar="RUN|STUDY", help="An id or part of one, a name, a directory, or `latest`.")
    ],
    *,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out",
            parser=parse_absolute_path,
            metavar="PATH",
            help="A directory, or an .html file for the page without its table and figure files. Default: report-ID.",
        ),
    ] = None,
    overwrite: OverwriteOption = False,
    home: HomeOption,
) -> None:
    """Write a run's or a study's figures, findings, advice and tables to files."""
    from dashboard.report import write_report
    from fsl.runs.study import find_run_or_study

    source = find_run_or_study(home, name)
    report_path = write_report(source, output_path or Path.cwd() / f"report-{source.id}", overwrite=overwrite)
    print_lines(f"Report: {report_path}")
