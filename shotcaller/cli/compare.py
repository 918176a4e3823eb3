"""`shotcaller compare`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shotcaller.cli.gate import ToleranceOption, enforce_gate, resolve_tolerance
from shotcaller.cli.options import HomeOption, JsonOption, make_choice_completer, make_choice_parser
from shotcaller.cli.output import print_lines, print_table

if TYPE_CHECKING:
    import pandas as pd

    from fsl.runs import Run
    from fsl.runs.study import Study

METRICS = ("f_measure", "precision", "recall", "average_precision", "file_f_measure", "event_f_measure")


def compare_command(
    first_name: Annotated[
        str, typer.Argument(metavar="A", help="A run or study: its id, a unique part of it, its name or its directory.")
    ],
    second_name: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The run or study to compare with A.")
    ] = None,
    *,
    between: Annotated[
        str | None,
        typer.Option(metavar="KEY=A,B", help="Compare two values of method, encoder, support or a swept key within A."),
    ] = None,
    metric: Annotated[
        str,
        typer.Option(
            parser=make_choice_parser(METRICS),
            autocompletion=make_choice_completer(METRICS),
            metavar="NAME",
            help=f"One of: {', '.join(METRICS)}.",
        ),
    ] = "f_measure",
    fail_on_regression: Annotated[
        bool, typer.Option("--fail-on-regression", help="Exit with code 3 if a score of B is lower than A's.")
    ] = False,
    tolerance: ToleranceOption = None,
    as_json: JsonOption = False,
    home: HomeOption,
) -> None:
    """Test the differences between two runs or studies, or between two methods, encoders or settings of one."""
    from fsl.analysis.comparison import compare_between, compare_configs, compare_results, select_compared_tables
    from fsl.analysis.regression import compare_for_gate, compare_with_baseline, find_regressions
    from fsl.analysis.score_notes import describe_origin
    from fsl.config.study import format_value_text, parse_sweep
    from fsl.runs.study import find_run_or_study

    tolerance = resolve_tolerance(tolerance, is_gated=fail_on_regression, gate_option="--fail-on-regression")
    config_differences = None
    if between is not None and second_name is None:
        key, values = parse_sweep(between, option="--between")
        sources = [find_run_or_study(home, first_name)]
        if tolerance is None:
            results = compare_between(sources[0], key, values, metric)
        else:
            results = compare_for_gate(*select_compared_tables(sources[0], key, values, metric), metric, tolerance)
        names = [f"{key}={format_value_text(value)} in {sources[0].id}" for value in values]
    elif between is None and second_name is not None:
        sources = _find_sources(home, [first_name, second_name])
        config_differences = compare_configs(sources[0], sources[1])
        if tolerance is None:
            results = compare_results(sources[0], sources[1], metric)
        else:
            results = compare_with_baseline(sources[0], sources[1], metric, tolerance)
        names = [source.id for source in sources]
    else:
        raise typer.BadParameter("give either B, a second run or study, or --between KEY=A,B.")
    cautions = list(dict.fromkeys(caution for source in sources for caution in source.cautions))
    if as_json:
        tables = {"config": config_differences, "results": results}
        tables["regressions"] = None if tolerance is None else find_regressions(results, tolerance)
        rows = {
            name: json.loads(table.to_json(orient="records")) for name, table in tables.items() if table is not None
        }
        print(json.dumps({"A": names[0], "B": names[1], "cautions": cautions, **rows}))
    else:
        origins = dict.fromkeys(filter(None, map(describe_origin, sources)))
        print_lines(f"A: {names[0]}", f"B: {names[1]}", *cautions, *origins)
        _print_differences(config_differences, results, metric)
    if tolerance is not None:
        enforce_gate(results, tolerance)


def _find_sources(home: Path, names: list[str]) -> list[Run | Study]:
    """Return the run or study of each name. `latest` is the newest study beside a study, and else the newest run."""
    from fsl.runs import find_run
    from fsl.runs.study import Study, find_run_or_study, find_study

    sources = {name: find_run_or_study(home, name) for name in names if name != "latest"}
    find_latest = find_study if any(isinstance(source, Study) for source in sources.values()) else find_run
    return [sources.get(name) or find_latest(home, name) for name in names]


def _print_differences(config_differences: pd.DataFrame | None, results: pd.DataFrame, metric: str) -> None:
    from fsl.config.method_registry import format_method_name

    if "method" in results:
        results = results.assign(method=results.method.map(format_method_name))
    if config_differences is not None:
        print_lines("")
        if config_differences.empty:
            print_lines("The configs are the same.")
        else:
            print_table(config_differences)
    if results.empty:
        print_lines("", "A and B share no method, protocol and support set, so no scores can be compared.")
        return
    print_lines("", f"{metric}, B minus A. The {len(results)} intervals hold together with 95% confidence.")
    # The earlier columns are the cell's key, which may have swept values such as 0.0001.
    print_table(results.round(dict.fromkeys(results.loc[:, "A":].columns, 3)))
