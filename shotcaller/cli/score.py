"""`shotcaller score`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from shotcaller.cli.options import HomeOption, JsonOption, parse_path
from shotcaller.cli.output import print_lines, print_table

HEADINGS = {
    "label": "class",
    "annotation_count": "annotations",
    "precision": "precision",
    "recall": "recall",
    "file_f_measure": "file F",
    "event_f_measure": "event F",
    "average_precision": "AP",
    "false_alarms_per_hour": "false alarms/h",
    "best_threshold": "best threshold",
    "best_event_f_measure": "event F there",
}


def score_command(
    annotations: Annotated[
        Path,
        typer.Argument(
            parser=parse_path, metavar="ANNOTATIONS", help="An Audacity, Raven or CSV table, or a directory of them."
        ),
    ],
    detections: Annotated[
        Path, typer.Argument(parser=parse_path, metavar="DETECTIONS", help="The output of tag --csv or tag --json.")
    ],
    files: Annotated[
        list[Path] | None,
        typer.Argument(parser=parse_path, metavar="[FILE|DIR]...", help="The recordings that were tagged."),
    ] = None,
    *,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model", parser=parse_path, metavar="MODEL", help="Score its classes alone, without their support files."
        ),
    ] = None,
    iou: Annotated[
        float, typer.Option(metavar="X", help="The intersection over union that matches. 0 is any overlap.")
    ] = 0.3,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="T", help="The lowest score that counts. Default: the class's own in --model, or 0.5."),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption,
) -> None:
    """Compare detections with annotations, by class."""
    import pandas as pd

    from fsl.tagging.scoring import compute_class_means
    from shotcaller.tagging import score_detections

    scores = score_detections(annotations, detections, files or (), model=model, iou=iou, threshold=threshold)
    means = pd.Series(compute_class_means(scores))
    if as_json:
        print(
            json.dumps({"classes": json.loads(scores.to_json(orient="records")), "mean": json.loads(means.to_json())})
        )
        return
    mean_row = {"label": "mean", "annotation_count": scores.annotation_count.sum(), **means}
    table = pd.concat([scores, pd.DataFrame([mean_row])])[list(HEADINGS)]
    print_table(table.round(3).rename(columns=HEADINGS))
    print_lines("AP and the best threshold cover only the detections given: tag with a low --threshold to extend them.")
    if not files:
        print_lines("False alarms per hour need the tagged files.")
