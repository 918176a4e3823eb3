"""`shotcaller tag`."""

from pathlib import Path
from typing import Annotated

import typer

from shotcaller.cli.options import ChannelOption, DeviceOption, HomeOption, ModelArgument, OverwriteOption, parse_path


def tag_command(
    model_path: ModelArgument,
    files: Annotated[
        list[Path],
        typer.Argument(
            parser=parse_path, metavar="FILE|DIR...", help="Recordings, or directories to search recursively."
        ),
    ],
    *,
    label: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Report only this class. Repeatable.")] = None,
    base_classes: Annotated[
        bool, typer.Option("--base-classes", help="Also report the base classes of the model's run.")
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="T", help="The lowest score to report. Default: the class's own from review, or 0.5."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")] = False,
    csv: Annotated[
        Path | None, typer.Option(parser=parse_path, metavar="FILE.csv", help="Also write the events here.")
    ] = None,
    audacity: Annotated[
        Path | None,
        typer.Option(parser=parse_path, metavar="DIR", help="Also write an Audacity label file per recording."),
    ] = None,
    raven: Annotated[
        Path | None,
        typer.Option(parser=parse_path, metavar="DIR", help="Also write a Raven selection table per recording."),
    ] = None,
    overwrite: OverwriteOption = False,
    channel: ChannelOption = None,
    device: DeviceOption = "auto",
    home: HomeOption,
) -> int:
    """Find a model's classes in recordings."""
    from flows.console import print_stderr
    from fsl.files.discovery import list_audio_files
    from fsl.files.hashing import hash_file
    from shotcaller.cli.tag_output import EventWriter, OutputPaths, TaggingProgress
    from shotcaller.tagging import load_model

    paths = list_audio_files(files)
    writer = EventWriter(paths, OutputPaths(csv, audacity, raven), as_json=as_json, overwrite=overwrite)
    model = load_model(model_path, home, device)

    from fsl.tagging.batch import get_journal_path, tag_batch
    from fsl.tagging.tag import TaggingOptions, select_labels

    options = TaggingOptions(tuple(label or ()), base_classes, threshold, channel)
    if set(select_labels(model, options)) & set(model.base_labels):
        for caution in model.cautions:
            print_stderr(caution)
    journal_path = get_journal_path(home, hash_file(model_path), paths, options)
    if journal_path.exists():
        print_stderr("Resuming an interrupted batch.")
    bands = {name: taught.band_hertz for name, taught in model.classes.items()}
    with TaggingProgress(len(paths)) as progress:
        for result in tag_batch(model, paths, options, journal_path if len(paths) > 1 else None, progress.add_seconds):
            writer.write_result(result, bands)
            progress.add_file()
    writer.write_tables()
    journal_path.unlink(missing_ok=True)
    return int(writer.has_errors)
