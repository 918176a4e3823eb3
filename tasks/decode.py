"""The stage that decodes a source's files into banks, the shards of the decoded audio cache."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fsl.core.seeding import compute_stable_ids
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.hashing import FileChangedError, hash_files_cached
from fsl.sources.decoded_cache import BANK_INDEX, DECODED_CACHE_KIND, SourceFile, decode_files, estimate_decoded_bytes
from fsl.sources.listing import INTERVAL_COLUMNS, Trim
from fsl.sources.silence_trimming import require_sox
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.sources import Source
from tasks.stage import JobPaths, PipelineContext, Stage

FINGERPRINT_VERSION = 1
FILES_PER_BANK = 512
MIN_BANK_COUNT = 4
UNREADABLE_REASON = "missing, or can't be opened"


@dataclass(frozen=True)
class FileLocations:
    """Where a bank's files are. Decoding verifies each file's hash, so its location cannot affect the output.

    Attributes:
        paths: Each file's path, by SHA-256.
        hash_cache_path: The cache that the hashes came from.
        artifacts: The artifacts that hold the files.
    """

    paths: Mapping[str, Path]
    hash_cache_path: Path
    artifacts: tuple[ArtifactRef, ...]


def write_bank(
    paths: JobPaths,
    *,
    intervals: pd.DataFrame,
    locations: Unkeyed[FileLocations],
    sample_rate: int,
    trim: Trim,
    channel: int | None,
    fingerprint_version: int | None,
) -> None:
    """Decode `intervals` (`sha256`, and `start` and `end` in seconds) at `sample_rate` Hz.

    `trim` and `channel` are as in `decode_files`. Fingerprints are computed unless `fingerprint_version` is None.
    """
    try:
        decode_files(
            paths.output_directory,
            files=_collect_source_files(intervals, locations.value.paths),
            rate=sample_rate,
            trim=trim,
            channel=channel,
            with_fingerprints=fingerprint_version is not None,
        )
    except FileChangedError:
        # The cached hash may be stale. The next run hashes the file again, and excludes it if it is unreadable.
        locations.value.hash_cache_path.unlink(missing_ok=True)
        raise


DECODE = Stage("decode", DECODED_CACHE_KIND, 2, write_bank)


def hash_files(context: PipelineContext, root: Path, files: pd.DataFrame) -> pd.DataFrame:
    """Return `files` with the column `sha256`, which is null for an unreadable file."""
    paths = files.path.unique()
    hashes = hash_files_cached((root / path for path in paths), context.store.get_hash_cache_path(root))
    if not any(hashes):
        examples = format_truncated_list(paths, limit=2)
        raise ShotcallerError(
            f"None of the {len(paths):,} listed files exists or can be opened, such as {examples}.\n"
            f"Relative paths start at {root}."
        )
    return files.assign(sha256=files.path.map(pd.Series(hashes, paths, dtype="str")))


def group_by_bank(files: pd.DataFrame) -> Iterable[tuple[int, pd.DataFrame]]:
    """Return each bank's index, and its rows of `files` that have a `sha256`."""
    bank_count = max(MIN_BANK_COUNT, 2 ** (files.path.nunique() // FILES_PER_BANK).bit_length())
    readable_files = files.dropna(subset="sha256")
    # A file's path selects its bank, so editing one file invalidates one bank.
    return list(readable_files.groupby(compute_stable_ids(readable_files.path) % bank_count))


def build_banks(
    context: PipelineContext,
    source: Source,
    files: pd.DataFrame,
    sample_rate: int,
    *,
    with_fingerprints: bool = False,
    stage_name: str = "decode",
) -> tuple[pd.DataFrame, list[ArtifactRef]]:
    """Decode the rows of `files` that have a `sha256` at `sample_rate` Hz.

    Returns `files` with each row's `bank` key, and the banks.
    """
    listing = source.listing
    hash_cache_path = context.store.get_hash_cache_path(listing.root)
    files = files.assign(bank=pd.array([None] * len(files), dtype="str"))
    columns = ["sha256", *INTERVAL_COLUMNS]
    jobs = []
    for bank_index, bank_files in group_by_bank(files):
        rows = bank_files.drop_duplicates(columns).sort_values(columns)
        file_paths = {sha256: listing.root / path for sha256, path in zip(rows.sha256, rows.path, strict=True)}
        job = DECODE.create_job(
            context.store,
            f"bank {bank_index + 1}",
            intervals=rows[columns],
            locations=Unkeyed(FileLocations(file_paths, hash_cache_path, source.artifacts)),
            sample_rate=sample_rate,
            trim=listing.trim,
            channel=context.experiment.source.channel,
            fingerprint_version=FINGERPRINT_VERSION if with_fingerprints else None,
        )
        if not job.is_built:
            source_files = _collect_source_files(rows, file_paths)
            job.stored_bytes = estimate_decoded_bytes(list(source_files.values()), sample_rate)
        files.loc[bank_files.index, "bank"] = job.key
        jobs.append(job)
    if listing.trim == "edges" and not all(job.is_built for job in jobs):
        require_sox()
    context.build_jobs(stage_name, jobs)
    return files, list(dict.fromkeys(job.output for job in jobs))


def join_bank_index(files: pd.DataFrame, banks: Sequence[ArtifactRef]) -> pd.DataFrame:
    """Return the `files` of `build_banks`, each with its row of the index of `banks`, or else a `problem`."""
    bank_index = pd.concat(BANK_INDEX.read_rows(bank.directory).assign(bank=bank.directory.name) for bank in banks)
    files = files.merge(bank_index, on=["bank", "sha256", *INTERVAL_COLUMNS], how="left")
    files.loc[files.sha256.isna(), "problem"] = UNREADABLE_REASON
    return files


def _collect_source_files(intervals: pd.DataFrame, file_paths: Mapping[str, Path]) -> dict[str, SourceFile]:
    intervals_by_hash = defaultdict(list)
    for sha256, start, end in zip(intervals.sha256, intervals.start, intervals.end, strict=True):
        intervals_by_hash[sha256].append((start, end))
    return {sha256: SourceFile(path, intervals_by_hash[sha256]) for sha256, path in file_paths.items()}
