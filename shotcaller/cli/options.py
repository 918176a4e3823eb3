"""Parameter types and parsers that several commands share. `--help` imports this module, so its imports are light."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from fsl.config.names import validate_name
from fsl.config.presets import PRESETS
from fsl.errors import format_suggestion
from fsl.machine import MAX_WORKERS, default_home
from fsl.paths import parse_local_path

RUN_HELP = "A run's id, a unique part of it, its name, its directory, or `latest`."


def parse_path(value: str | Path) -> Path:
    """Return `value` with `~` expanded. A relative path stays relative, and a URL raises `ShotcallerError`."""
    return parse_local_path(value)


def parse_absolute_path(value: str | Path) -> Path:
    """Return `parse_path(value)` as an absolute path with symbolic links resolved."""
    return parse_path(value).resolve()


def make_integer_parser(minimum: int, maximum: int) -> Callable[[str | int], int]:
    """Return a parser that accepts the integers from `minimum` to `maximum`, inclusive."""

    def parse_integer(value: str | int) -> int:
        if not str(value).isdecimal() or not minimum <= int(value) <= maximum:
            raise typer.BadParameter(f"expected an integer from {minimum} to {maximum:,}, got '{value}'.")
        return int(value)

    return parse_integer


def make_choice_parser(choices: Sequence[str]) -> Callable[[str], str]:
    """Return a parser that accepts `choices`, and suggests the nearest choice for any other value."""

    def parse_choice(value: str) -> str:
        if value not in choices:
            raise typer.BadParameter(f"'{value}' is not a valid choice. {format_suggestion(value, choices)}")
        return value

    return parse_choice


def make_choice_completer(choices: Sequence[str]) -> Callable[[str], list[str]]:
    """Return a shell completion callback that offers `choices`."""

    def complete_choice(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    return complete_choice


# The default comes from `default_factory`, so declare it without one: `*, home: HomeOption`.
HomeOption = Annotated[
    Path,
    typer.Option(
        "--home",
        parser=parse_absolute_path,
        default_factory=default_home,
        show_default=False,
        metavar="DIR",
        help="The directory for artifacts and runs. Default: $SHOTCALLER_HOME, or ~/.shotcaller.",
    ),
]
ExperimentArgument = Annotated[
    str,
    typer.Argument(
        metavar="EXPERIMENT",
        autocompletion=make_choice_completer(list(PRESETS)),
        help=f"A TOML file, the directory of a run to reproduce, or a preset: {', '.join(PRESETS)}.",
    ),
]
NameOption = Annotated[
    str | None,
    typer.Option("--name", parser=validate_name, metavar="TEXT", help="A name that commands accept instead of the id."),
]
DatasetOnlyOption = Annotated[bool, typer.Option("--dataset-only", help="Stop after planning the soundscapes.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show what would be downloaded, computed or reused.")]
DeviceOption = Annotated[str, typer.Option("--device", metavar="D", help="auto, cpu, cuda or cuda:N.")]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        "--workers",
        parser=make_integer_parser(1, MAX_WORKERS),
        metavar="N",
        help="The number of CPU processes. Default: one per core.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, to standard output.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that Shotcaller did not write.")]
OverridesOption = Annotated[
    tuple[str, ...],
    typer.Option("--set", metavar="KEY=VALUE", show_default=False, help="Override a setting. Repeatable."),
]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
]
KeepOption = Annotated[
    int,
    typer.Option(
        "--keep",
        parser=make_integer_parser(0, 100_000),
        metavar="N",
        help="The number of most recent runs, or nightly runs, that keep their artifacts.",
    ),
]
DashboardPortOption = Annotated[int, typer.Option("--port", metavar="P", help="The dashboard's port.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
ModelArgument = Annotated[Path, typer.Argument(parser=parse_path, metavar="MODEL", help="The model's file.")]
ChannelOption = Annotated[
    int | None,
    typer.Option(
        "--channel", parser=make_integer_parser(1, 1_024), metavar="N", help="Read this channel alone, from 1."
    ),
]
