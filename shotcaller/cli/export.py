"""`shotcaller export`."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flows.console import ProgressDisplay, print_stderr
from fsl.core.splits import SPLITS
from fsl.errors import ShotcallerError
from fsl.machine import get_default_worker_count
from shotcaller.cli.export_options import (
    ConditionsOption,
    CountsOption,
    DurationOption,
    EncodersOption,
    EpisodesOption,
    LabelsOption,
    MethodsOption,
    ProtocolsOption,
    SizesOption,
    parse_episode_range,
    parse_file_counts,
    parse_split_labels,
)
from shotcaller.cli.options import (
    HomeOption,
    RunArgument,
    WorkersOption,
    make_choice_completer,
    make_choice_parser,
    make_integer_parser,
    parse_absolute_path,
)
from shotcaller.cli.output import print_lines

if TYPE_CHECKING:
    from fsl.mixing.plan import Plan
    from fsl.runs import Run
    from fsl.runs.export import ExportWriter

DEFAULT_KINDS = ("soundscapes", "clips", "jams")
OUTPUT_KINDS = (*DEFAULT_KINDS, "support", "embeddings", "scores", "sed")
# Starting worker processes takes longer than rendering this many parts with the fast renderer.
MAX_SERIAL_PART_COUNT = 8


def export_command(
    run_name: RunArgument,
    destination: Annotated[
        Path, typer.Argument(parser=parse_absolute_path, metavar="DIR", help="A new or empty directory.")
    ],
    *,
    splits: Annotated[
        tuple[str, ...],
        typer.Option(
            "--split",
            parser=make_choice_parser(SPLITS),
            autocompletion=make_choice_completer(SPLITS),
            metavar="NAME",
            show_default=False,
            help=f"Export only this split: {', '.join(SPLITS)}. Repeatable.",
        ),
    ] = (),
    soundscape_ids: Annotated[
        tuple[int, ...],
        typer.Option("--soundscape", metavar="ID", show_default=False, help="Export only this soundscape. Repeatable."),
    ] = (),
    limit: Annotated[
        int | None,
        typer.Option(
            parser=make_integer_parser(1, 1_000_000), metavar="N", help="Export the first N soundscapes of each split."
        ),
    ] = None,
    kinds: Annotated[
        tuple[str, ...],
        typer.Option(
            "--only",
            parser=make_choice_parser(OUTPUT_KINDS),
            autocompletion=make_choice_completer(OUTPUT_KINDS),
            metavar="KIND",
            show_default=False,
            help=f"Write only this kind of file: {', '.join(OUTPUT_KINDS)}. Repeatable.",
        ),
    ] = (),
    encoders: EncodersOption = (),
    methods: MethodsOption = (),
    protocols: ProtocolsOption = (),
    conditions: ConditionsOption = (),
    sizes: SizesOption = (),
    episodes: EpisodesOption = (),
    duration: DurationOption = None,
    counts: CountsOption = (),
    labels: LabelsOption = (),
    workers: WorkersOption = None,
    home: HomeOption,
) -> None:
    """Write a run's audio, labels, support draws, embeddings or scores, or a sound event detection data set."""
    from fsl.runs import find_run
    from fsl.runs.export import export_plan, select_plan

    is_subset = bool(splits or soundscape_ids or limit)
    _require_kind(kinds, ["scores", "embeddings"], {"--encoder": encoders})
    score_options = {"--method": methods, "--protocol": protocols, "--support": conditions, "--n-support": sizes}
    _require_kind(kinds, ["scores"], {**score_options, "--episode": episodes})
    _require_kind(kinds, ["sed"], {"--duration": duration is not None, "--count": counts, "--label": labels})
    if "sed" in kinds and (is_subset or len(set(kinds)) > 1):
        raise ShotcallerError(
            "--only sed draws new soundscapes, so it takes no other --only, --split, --soundscape or --limit. "
            "Use --count."
        )
    run = find_run(home, run_name)
    write_parts = partial(_write_parts, run, workers)
    if "sed" in kinds:
        from fsl.runs.export_sed import export_sed_plan
        from fsl.runs.sed_plan import SedOptions, draw_sed_plan

        options = SedOptions(duration, parse_file_counts(counts), parse_split_labels(labels))
        plan = draw_sed_plan(run, options, print_stderr)
        export_sed_plan(run, plan, destination, parallel_map=write_parts)
        print_lines(f"Exported {len(plan.soundscapes):,} soundscapes: {destination}")
        return

    plan = select_plan(run, splits=list(splits), ids=list(soundscape_ids), limit=limit)
    writers: dict[str, ExportWriter] = {}
    if "scores" in kinds:
        cell_values: dict[str, Sequence[object]] = {
            "encoder": encoders,
            "method": methods,
            "protocol": protocols,
            "support": conditions,
            "n_support": sizes,
        }
        writers["scores"] = _create_score_writer(run, plan, cell_values, episodes)
    if "embeddings" in kinds:
        from fsl.runs.export_embeddings import open_embeddings, write_embeddings

        writers["embeddings"] = partial(write_embeddings, open_embeddings(run, encoders), plan.clips.clip_id.to_numpy())
    if "support" in kinds or not (kinds or is_subset):
        writers |= _create_support_writer(run, is_required=bool(kinds))
    file_kinds = [kind for kind in kinds or DEFAULT_KINDS if kind in DEFAULT_KINDS]
    export_plan(run, plan, destination, kinds=file_kinds, parallel_map=write_parts, writers=list(writers.values()))
    audio_counts = [f"{len(plan.soundscapes):,} soundscapes", f"{len(plan.clips):,} clips"] if file_kinds else []
    print_lines(f"Exported {', '.join([*audio_counts, *writers])}: {destination}")


def _require_kind(kinds: Collection[str], required_kinds: Sequence[str], options: Mapping[str, object]) -> None:
    """Raise if one of `options` is set, and `kinds` has none of the `required_kinds` to which they apply."""
    for name, value in options.items():
        if value and set(kinds).isdisjoint(required_kinds):
            raise ShotcallerError(f"{name} needs {' or '.join(f'--only {kind}' for kind in required_kinds)}.")


def _create_score_writer(
    run: Run, plan: Plan, cell_values: Mapping[str, Sequence[object]], episodes: Sequence[str]
) -> ExportWriter:
    from fsl.runs.score_selection import select_scores

    selection = select_scores(run, plan.clips, cell_values, list(map(parse_episode_range, episodes)))
    # These imports take seconds, so an invalid selection is refused before them.
    from flows.score_export import export_scores, find_cell_inputs
    from shotcaller.runner import list_named_modules

    return partial(export_scores, find_cell_inputs(run, selection, list_named_modules(run.experiment)), selection)


def _create_support_writer(run: Run, *, is_required: bool) -> dict[str, ExportWriter]:
    """Return the writer under the key `support`. A dataset-only run may have too few clips for its support sets."""
    from fsl.runs.export_support import load_support, write_support

    try:
        return {"support": partial(write_support, run, load_support(run))}
    except ShotcallerError as error:
        if is_required:
            raise
        print_stderr(f"The support draws are not exported. {error}")
        return {}


def _write_parts(
    run: Run, worker_count: int | None, write_part: Callable[[Plan], None], parts: Iterable[Plan], part_count: int
) -> None:
    from joblib import Parallel, delayed

    is_serial = part_count <= MAX_SERIAL_PART_COUNT and run.experiment.mix.renderer == "fast"
    process_count = 1 if is_serial else worker_count or get_default_worker_count()
    start_time = time.monotonic()
    results = Parallel(process_count, return_as="generator")(map(delayed(write_part), parts))
    with contextlib.closing(ProgressDisplay()) as report_progress:
        for finished_count, _ in enumerate(results, start=1):
            report_progress("export", finished_count, part_count, time.monotonic() - start_time, "")
