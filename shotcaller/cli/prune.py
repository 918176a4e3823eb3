"""`shotcaller prune`."""

from collections import Counter
from typing import Annotated

import typer

from fsl.core.progress import format_byte_count
from shotcaller.cli.options import HomeOption, KeepOption
from shotcaller.cli.output import print_lines, print_table


def prune_command(
    *,
    is_confirmed: Annotated[bool, typer.Option("--yes", help="Delete the artifacts.")] = False,
    keep: KeepOption = 3,
    home: HomeOption,
) -> None:
    """Show or free the disk space of old runs' artifacts. Results are kept."""
    import pandas as pd

    from flows.pruning import prune_home

    result = prune_home(home, keep=keep, remove=is_confirmed)
    artifacts = result.artifacts
    if not artifacts and not result.task_run_count:
        print_lines(f"Nothing to free: all artifacts are downloads, or belong to active or the newest {keep} runs.")
        return
    artifact_counts = Counter(artifact.kind for artifact in artifacts)
    byte_counts = Counter[str]()
    for artifact in artifacts:
        byte_counts[artifact.kind] += artifact.byte_count
    rows = [
        (kind, f"{artifact_counts[kind]:,}", format_byte_count(byte_count))
        for kind, byte_count in byte_counts.most_common()
    ]
    if rows:
        print_table(pd.DataFrame(rows, columns=["kind", "artifacts", "size"]))
    total_size = format_byte_count(byte_counts.total())
    if result.task_run_count:
        total_size += f" and the history of {result.task_run_count:,} tasks in Prefect"
    if is_confirmed:
        print_lines(f"Freed {total_size}. Every run's results are kept.")
    else:
        print_lines(f"This would free {total_size}, and keep every run's results. Add --yes to do it.")
