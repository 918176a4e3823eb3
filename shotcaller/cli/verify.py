"""`shotcaller verify`."""

import typer

from fsl.errors import ShotcallerError
from shotcaller.cli.options import HomeOption
from shotcaller.cli.output import print_lines


def verify_command(*, home: HomeOption) -> None:
    """Check artifacts and runs against their checksums."""
    from fsl.runs.maintenance import verify_artifacts

    if not home.is_dir():
        raise ShotcallerError(f"{home} does not exist. Check --home.")
    checked_count = damaged_count = 0
    for directory, is_intact in verify_artifacts(home):
        checked_count += 1
        if is_intact:
            continue
        damaged_count += 1
        is_run = directory.parent == home / "runs"
        advice = "Restore it, or run its experiment again." if is_run else "It was removed; the next run rebuilds it."
        print_lines(f"Damaged: {directory}. {advice}")
    print_lines(f"Checked {checked_count:,} artifacts and runs: {damaged_count:,} damaged.")
    if damaged_count:
        raise typer.Exit(1)
