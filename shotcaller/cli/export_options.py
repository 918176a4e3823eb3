"""The options of `shotcaller export` that apply to some kinds of output. `--help` imports this module."""

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from fsl.errors import ShotcallerError
from shotcaller.cli.options import make_choice_parser, make_integer_parser

SED_SPLITS = ("train", "validation", "test")


def _declare_cell_option(name: str, description: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        name, metavar="NAME", show_default=False, help=f"For scores: only {description}. Repeatable."
    )
    return option


EncodersOption = Annotated[
    tuple[str, ...], _declare_cell_option("--encoder", "this encoder. It also selects the embeddings")
]
MethodsOption = Annotated[tuple[str, ...], _declare_cell_option("--method", "this method")]
ProtocolsOption = Annotated[tuple[str, ...], _declare_cell_option("--protocol", "this protocol")]
ConditionsOption = Annotated[tuple[str, ...], _declare_cell_option("--support", "this support condition")]
SizesOption = Annotated[
    tuple[int, ...],
    typer.Option(
        "--n-support", metavar="N", show_default=False, help="For scores: only this support size. Repeatable."
    ),
]
EpisodesOption = Annotated[
    tuple[str, ...],
    typer.Option(
        "--episode",
        metavar="I|I-J",
        show_default=False,
        help="For scores: only this episode or inclusive range, from 0. Repeatable.",
    ),
]
DurationOption = Annotated[
    float | None,
    typer.Option("--duration", metavar="SECONDS", help="For sed: each file's duration, 1 to 600."),
]
CountsOption = Annotated[
    tuple[str, ...],
    typer.Option(
        "--count",
        metavar="SPLIT=N",
        show_default=False,
        help="For sed: write this split. Repeatable. Default: train=1000, validation=200, test=200.",
    ),
]
LabelsOption = Annotated[
    tuple[str, ...],
    typer.Option(
        "--label",
        metavar="NAME|SPLIT=NAME",
        show_default=False,
        help="For sed: put this class in every split, or in one. Repeatable. Default: all classes.",
    ),
]


def parse_episode_range(text: str) -> range:
    """Parse `I`, or the inclusive range `I-J`."""
    match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text.strip())
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ShotcallerError(f"--episode takes an index or an increasing range, such as 3 or 0-9, not '{text}'.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def parse_file_counts(texts: Sequence[str]) -> dict[str, int]:
    """Parse the `SPLIT=N` values of `--count`."""
    counts = {}
    for text in texts:
        split, separator, count = text.partition("=")
        if not separator:
            raise ShotcallerError(f"--count takes SPLIT=N, such as train=1000, not '{text}'.")
        counts[make_choice_parser(SED_SPLITS)(split.strip())] = make_integer_parser(1, 1_000_000)(count.strip())
    return counts


def parse_split_labels(texts: Sequence[str]) -> dict[str, list[str]]:
    """Parse the `NAME` and `SPLIT=NAME` values of `--label` into the class names of each split."""
    labels: dict[str, list[str]] = {split: [] for split in SED_SPLITS}
    for text in texts:
        prefix, _, name = text.partition("=")
        splits, label = ([prefix], name) if prefix in SED_SPLITS and name else (list(SED_SPLITS), text)
        for split in splits:
            labels[split].append(label)
    return labels
