"""Tagging many recordings, with a journal that lets an interrupted batch resume."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, astuple
from importlib import metadata
from pathlib import Path

from fsl.files.hashing import compute_digest
from fsl.tagging.model import TaughtModel
from fsl.tagging.tag import Event, FileResult, Tagger, TaggingOptions


def get_journal_path(home: Path, model_sha256: str, paths: Sequence[Path], options: TaggingOptions) -> Path:
    """Return a path that is the same only for the same release, model, options and unchanged recordings."""
    versions = [distribution.version for distribution in metadata.distributions(name="shotcaller")]
    stamps = [_get_file_stamp(path) for path in paths]
    return home / "tagging" / f"{compute_digest(versions, model_sha256, asdict(options), stamps)}.jsonl"


def tag_batch(
    model: TaughtModel,
    paths: Sequence[Path],
    options: TaggingOptions,
    journal_path: Path | None = None,
    report_seconds: Callable[[float], object] = lambda seconds: None,
) -> Iterator[FileResult]:
    """Yield a result for each of `paths`, in order.

    Results in `journal_path` are reused, and new ones are appended to it. The caller deletes it once the results
    are stored. `report_seconds` receives the seconds of audio that were just read.
    """
    finished = _read_journal(journal_path, paths) if journal_path else {}
    remaining = [path for index, path in enumerate(paths) if index not in finished]
    # The background is sampled from all the paths, so a resumed batch gives the same scores.
    results = Tagger(model, paths, options).tag_files(remaining, report_seconds) if remaining else None
    with contextlib.ExitStack() as stack:
        if results:
            stack.enter_context(contextlib.closing(results))
        for index in range(len(paths)):
            if index in finished or results is None:
                yield finished[index]
                continue
            result = next(results)
            # A file that failed is tried again, since the cause may be transient.
            if journal_path and not result.error:
                _append_entry(journal_path, index, result)
            yield result


def _get_file_stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return str(path)
    return f"{path.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read_journal(journal_path: Path, paths: Sequence[Path]) -> dict[int, FileResult]:
    results = {}
    for line in journal_path.read_bytes().splitlines() if journal_path.exists() else ():
        # A killed process can leave a partial line.
        with contextlib.suppress(ValueError):
            index, events, sample_rate, notices = json.loads(line)
            results[index] = FileResult(paths[index], [Event(*event) for event in events], sample_rate, notices)
    return results


def _append_entry(journal_path: Path, index: int, result: FileResult) -> None:
    entry = [index, [astuple(event) for event in result.events], result.sample_rate, result.notices]
    # A read-only home prevents resuming, but not tagging.
    with contextlib.suppress(OSError):
        journal_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with journal_path.open("a") as file:
            file.write(f"\n{json.dumps(entry)}")
