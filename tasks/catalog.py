"""The stage that assigns a source's decoded files to splits."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from fsl.config.limits import check_limits
from fsl.config.method_registry import get_method_info
from fsl.config.schema import Experiment
from fsl.errors import ShotcallerError
from fsl.sources.auxiliary import SPLIT_BY_SETTING, build_auxiliary_rows, describe_backgrounds
from fsl.sources.catalog import build_catalog, tabulate_left_out
from fsl.sources.catalog_report import (
    GroupingSummary,
    describe_groups,
    describe_left_out,
    describe_losses,
    get_general_reasons,
    summarize_groups,
)
from fsl.sources.classes import choose_classes
from fsl.sources.intervals import SOURCE_KEY
from fsl.sources.listing import BACKGROUND, Listing
from fsl.store import schemas
from tasks.annotated import AnnotatedRecordings, build_annotated_catalog
from tasks.arguments import ArtifactRef
from tasks.auxiliary import decode_auxiliary_sources, list_auxiliary_sources
from tasks.decode import UNREADABLE_REASON, build_banks, hash_files, join_bank_index
from tasks.grouping import infer_recordings
from tasks.sources import Source
from tasks.stage import JobPaths, PipelineContext, Stage

GROUPING_FILE = "grouping.json"


@dataclass(frozen=True)
class Catalog:
    """The output of the catalog stage.

    Attributes:
        artifact: Holds the `catalog` and `left_out` tables.
        listing: The source's files, before any were excluded.
        table: The `catalog` table, without `auxiliary`.
        classes: The sorted class names of `base`, `novel-val` and `novel-test`.
        grouping: A summary of the inferred recordings, or None if they were not inferred.
        auxiliary: The table's rows for the backgrounds, impulse responses and distractors that `[mix]` names.
        annotated: The recordings and annotations of an `annotated` source, and None for any other.
    """

    artifact: ArtifactRef
    listing: Listing
    table: pd.DataFrame
    classes: dict[str, tuple[str, ...]]
    grouping: GroupingSummary | None
    auxiliary: pd.DataFrame
    annotated: AnnotatedRecordings | None = None


def write_catalog(
    paths: JobPaths,
    *,
    files: pd.DataFrame,
    excluded: pd.DataFrame,
    banks: Sequence[ArtifactRef],
    auxiliary_files: pd.DataFrame | None,
    auxiliary_banks: Sequence[ArtifactRef],
    sample_rate: int,
    infers_recordings: bool,
    roles: dict[str, str],
    seed: int,
    is_published: bool,
    is_fixed: bool,
    min_novel_recordings: int,
) -> None:
    """Write the `catalog` and `left_out` tables of `files`, which were decoded into `banks` at `sample_rate` Hz.

    `excluded` are the first rows of `left_out`. With `infers_recordings`, files are grouped into recordings by name
    and fingerprint. `auxiliary_files`, in `auxiliary_banks`, give the last rows. The remaining arguments are those of
    `build_catalog`.
    """
    bank_directories = [bank.directory for bank in banks]
    files = join_bank_index(files, banks)
    infers_recordings = infers_recordings and bool(files.problem.isna().any())
    if infers_recordings:
        files = files.merge(infer_recordings(files[files.problem.isna()], bank_directories), on="path", how="left")
    catalog, left_out = build_catalog(
        files, roles, seed=seed, published=is_published, fixed=is_fixed, min_novel_recordings=min_novel_recordings
    )
    if infers_recordings:
        (paths.output_directory / GROUPING_FILE).write_text(json.dumps(summarize_groups(catalog)))
    if auxiliary_files is not None:
        auxiliary_files = join_bank_index(auxiliary_files, auxiliary_banks)
        auxiliary, unusable = build_auxiliary_rows(auxiliary_files, sample_rate=sample_rate, seed=seed)
        catalog, left_out = pd.concat([catalog, auxiliary]), pd.concat([left_out, unusable])
    schemas.CATALOG.write_rows(catalog.assign(sample_rate=sample_rate), paths.output_directory)
    schemas.LEFT_OUT.write_rows(pd.concat([excluded, left_out]), paths.output_directory)


CATALOG = Stage("catalog", "catalog", 4, write_catalog)


def make_catalog(
    context: PipelineContext, source: Source, warn: Callable[[str], object] = lambda message: None
) -> Catalog:
    """Decode `source` and build its catalog. `warn` is called with each warning as soon as it is known."""
    experiment, listing = context.experiment, source.listing

    def emit_warnings(messages: Sequence[str]) -> None:
        for message in messages:
            warn(message)

    if listing.annotations is not None:
        return _make_annotated_catalog(context, source, emit_warnings)
    if experiment.mix.time_expansion == "auto":
        raise ShotcallerError("mix.time_expansion=auto needs annotated recordings. Set it to an integer.")
    sample_rate = experiment.mix.rate * experiment.mix.time_expansion
    auxiliary_sources = list_auxiliary_sources(context)
    emit_warnings(listing.notices)
    roles = choose_classes(listing.files.label, experiment.classes, listing.classes)
    check_limits(experiment, roles.values())
    if listing.classes and BACKGROUND in set(listing.files.label):
        roles[BACKGROUND] = BACKGROUND
    files, excluded = listing.files[listing.files.label.isin(roles)], listing.excluded
    if _requires_single_labels(experiment):
        files, multi_label = _separate_multi_label_intervals(files)
        excluded = pd.concat([excluded, multi_label], ignore_index=True)
    emit_warnings(describe_left_out(excluded))
    if files.empty:
        raise ShotcallerError("Every interval has several labels. Give each one label, or set mix.unmixed=true.")
    files = hash_files(context, listing.root, files)
    emit_warnings(describe_left_out(tabulate_left_out(files[files.sha256.isna()].assign(reason=UNREADABLE_REASON))))
    infers_recordings = experiment.source.group_recordings and not listing.has_recording_ids
    files, banks = build_banks(context, source, files, sample_rate, with_fingerprints=infers_recordings)
    auxiliary_files, auxiliary_banks = decode_auxiliary_sources(context, auxiliary_sources, sample_rate)

    job = CATALOG.create_job(
        context.store,
        "catalog",
        files=files,
        excluded=excluded,
        banks=banks,
        auxiliary_files=auxiliary_files,
        auxiliary_banks=auxiliary_banks,
        sample_rate=sample_rate,
        infers_recordings=infers_recordings,
        roles=roles,
        seed=experiment.classes.seed,
        is_published=listing.published,
        is_fixed="fixed" in experiment.evaluation.protocols,
        min_novel_recordings=2 if "disjoint" in experiment.evaluation.protocols else 1,
    )
    context.build_jobs("catalog", [job])
    directory = job.output.directory
    table = schemas.CATALOG.read_rows(directory)
    is_auxiliary = table.split.isin([SPLIT_BY_SETTING[setting] for setting in auxiliary_sources])
    table, auxiliary = table[~is_auxiliary], table[is_auxiliary]
    grouping = json.loads((directory / GROUPING_FILE).read_bytes()) if infers_recordings else None
    new_left_out = schemas.LEFT_OUT.read_rows(directory).iloc[len(excluded) :]
    emit_warnings(describe_left_out(new_left_out[get_general_reasons(new_left_out) != UNREADABLE_REASON]))
    emit_warnings(describe_losses(table))
    emit_warnings(describe_backgrounds(auxiliary))
    emit_warnings(describe_groups(grouping) if grouping else [])
    return Catalog(job.output, listing, table, _group_by_role(roles), grouping, auxiliary)


def _make_annotated_catalog(
    context: PipelineContext, source: Source, emit_warnings: Callable[[Sequence[str]], None]
) -> Catalog:
    artifact, annotated = build_annotated_catalog(context, source)
    table = schemas.CATALOG.read_rows(artifact.directory)
    check_limits(context.experiment, annotated.roles.values())
    emit_warnings(describe_left_out(schemas.LEFT_OUT.read_rows(artifact.directory)))
    emit_warnings([*describe_losses(table), *annotated.notices])
    listing = replace(source.listing, notices=annotated.notices)
    return Catalog(artifact, listing, table, _group_by_role(annotated.roles), None, table.iloc[:0], annotated)


def _group_by_role(roles: dict[str, str]) -> dict[str, tuple[str, ...]]:
    return {
        role: tuple(sorted(label for label in roles if roles[label] == role))
        for role in ("base", "novel-val", "novel-test")
    }


def _requires_single_labels(experiment: Experiment) -> bool:
    uses_softmax = any(get_method_info(name).variant == "softmax" for name in experiment.methods)
    return uses_softmax or not experiment.mix.unmixed


def _separate_multi_label_intervals(files: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the single-label rows, and a `left_out` table of the rest. A multi-label entire file is an error."""
    is_multi_label = files.duplicated(SOURCE_KEY, keep=False)
    entire_files = files[is_multi_label & files.start.isna()]
    if len(entire_files):
        path = entire_files.path.iloc[0]
        labels = " and ".join(entire_files.label[entire_files.path == path])
        raise ShotcallerError(f"{path} is labelled {labels}. Mixing and softmax need one label a file.")
    # Annotators give simultaneous sounds the same interval, so this is valid input.
    reason = "has several labels, but mixing and softmax need one"
    return files[~is_multi_label], tabulate_left_out(files[is_multi_label].assign(reason=reason))
