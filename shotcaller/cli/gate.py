"""The regression gate of `compare`, `run` and `study`."""

from typing import TYPE_CHECKING, Annotated

import typer

from flows.console import print_stderr

if TYPE_CHECKING:
    import pandas as pd

# It differs from the codes of errors, so that CI can tell a regression from a failure to test.
REGRESSION_EXIT_CODE = 3

BaselineOption = Annotated[
    str | None,
    typer.Option("--baseline", metavar="RUN", help="Exit with code 3 if a score fell from this run's or study's."),
]
ToleranceOption = Annotated[
    float | None,
    typer.Option("--tolerance", metavar="X", help="The largest drop in a score that passes. Default: 0.01."),
]


def resolve_tolerance(tolerance: float | None, *, is_gated: bool, gate_option: str) -> float | None:
    """Return `--tolerance` or its default if `is_gated`, and otherwise None. `gate_option` enables the gate."""
    if not is_gated:
        if tolerance is not None:
            raise typer.BadParameter(f"it needs {gate_option}.", param_hint="--tolerance")
        return None
    from fsl.analysis.regression import DEFAULT_TOLERANCE, validate_tolerance

    tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
    validate_tolerance(tolerance)
    return tolerance


def enforce_gate(results: pd.DataFrame, tolerance: float) -> None:
    """Print the verdict on the comparison `results` to standard error, and exit unless every cell passed."""
    from fsl.analysis.regression import describe_powerless_cells, describe_regressions, find_regressions
    from fsl.errors import ShotcallerError

    regressions = find_regressions(results, tolerance)
    if regressions.empty:
        if description := describe_powerless_cells(results, tolerance):
            raise ShotcallerError(
                f"{description}\nScore more classes or episodes, and use the baseline's seeds and support sets."
            )
        print_stderr(f"No regression: none of {len(results)} scores fell significantly by more than {tolerance:g}.")
        return
    heading = f"Regression: {len(regressions)} of {len(results)} scores fell by more than {tolerance:g}:"
    print_stderr("\n  ".join([heading, *describe_regressions(regressions)]))
    raise typer.Exit(REGRESSION_EXIT_CODE)
