"""`shotcaller teach`."""

from pathlib import Path
from typing import Annotated

import typer

from flows.console import print_stderr
from shotcaller.cli.options import ChannelOption, DeviceOption, HomeOption, ModelArgument, parse_path
from shotcaller.cli.output import print_lines, print_table


def teach_command(
    model_path: ModelArgument,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            parser=parse_path, metavar="[FILE|DIR]...", help="Recordings of the sound, or those that --spans annotates."
        ),
    ] = None,
    *,
    label: Annotated[str | None, typer.Option(metavar="NAME", help="The class that the files are examples of.")] = None,
    spans: Annotated[
        Path | None,
        typer.Option(
            parser=parse_path, metavar="ANNOTATIONS", help="An Audacity, Raven or CSV table, or a directory of them."
        ),
    ] = None,
    background: Annotated[
        list[Path] | None,
        typer.Option(
            parser=parse_path, metavar="FILE|DIR", help="Unlabelled recordings like those to search. Repeatable."
        ),
    ] = None,
    negative: Annotated[bool, typer.Option("--negative", help="The examples are certainly not the class.")] = False,
    show_examples: Annotated[bool, typer.Option("--list", help="List every example, with its id.")] = False,
    remove: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Remove a class. Repeatable.")] = None,
    remove_example: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Remove an example. Repeatable.")
    ] = None,
    from_run: Annotated[
        str | None, typer.Option(metavar="RUN", help="Give a new model this run's base classes.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="The run's encoder for those base classes.")
    ] = None,
    channel: ChannelOption = None,
    device: DeviceOption = "auto",
    home: HomeOption,
) -> None:
    """Add a class to a model from a few examples. With no examples, describe the model."""
    from shotcaller.tagging import load_model, teach_class

    if any((files, label, spans, background, remove, remove_example, from_run, encoder)):
        model = teach_class(
            model_path,
            label,
            files or (),
            annotations=spans,
            background=background or (),
            negative=negative,
            remove=remove or (),
            remove_examples=remove_example or (),
            from_run=from_run,
            encoder=encoder,
            channel=channel,
            device=device,
            home=home,
            warn=print_stderr,
        )
    else:
        model = load_model(model_path, home)

    from fsl.tagging.summary import describe_model, list_examples

    print_lines(*describe_model(model) or ["The model has no classes."])
    if show_examples:
        print_table(list_examples(model).round(4))
