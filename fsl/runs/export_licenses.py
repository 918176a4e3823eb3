"""The licences and attributions of the source files whose audio an export contains."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import pandas as pd

from fsl.errors import ShotcallerError
from fsl.files.csv_export import format_csv
from fsl.files.text_decoding import read_text
from fsl.mixing.plan import Plan
from fsl.runs import Run
from fsl.store import schemas

LICENSE_DIRECTORY = "licenses"
LICENSE_FILE_NAME = re.compile(r"licen[cs]e|copying", re.IGNORECASE)
DATA_SET_TERMS = {
    "demo": "The sounds were synthesized by Shotcaller.",
    "esc50": "ESC-50, by K. J. Piczak, is under CC BY-NC 3.0. Each clip also has its own licence.",
    "fsd50k": "FSD50K, by E. Fonseca et al., is under CC BY 4.0. Each clip also has its own licence.",
    "fsd-mix": "FSD-MIX, by Y. Wang et al., is under CC BY 4.0. Each FSD50K clip in it also has its own licence.",
    "audioset": "AudioSet's tables, by Google, are under CC BY 4.0. That licence does not cover the audio.",
}
OTHER_TERMS = "The sounds come from a local collection. Check its terms before you share this export."
ESC50_ATTRIBUTION = re.compile(
    r"^- \[(?P<stem>[^\]]+)\.ogg\]: (?P<credit>.*) \[(?P<license>[^\]]+)\]\s*$", re.MULTILINE
)

# A licence and an attribution.
type Credit = tuple[str, str]


def write_licenses(run: Run, plan: Plan, source_root: Path, output_directory: Path) -> None:
    """Write the terms of the sources of `plan`, which are below `source_root`, into `output_directory`/licenses."""
    directory = output_directory / LICENSE_DIRECTORY
    directory.mkdir()
    catalog = run.read_table(schemas.CATALOG, columns=["source_id", "path", "label", "sha256"])
    response_ids = plan.events.get("impulse_response_id", pd.Series()).dropna()
    is_used = catalog.source_id.isin([*plan.events.source_id, *response_ids, *plan.soundscapes.background_id])
    sources = catalog[is_used].drop(columns="source_id").drop_duplicates().rename(columns={"path": "source"})
    kind = run.experiment.source.kind
    credits = _read_credits(kind, source_root, sources.source)
    sources["license"] = [credits.get(path, ("unknown", ""))[0] for path in sources.source]
    sources["attribution"] = [credits.get(path, ("unknown", ""))[1] for path in sources.source]
    (directory / "sources.csv").write_bytes(format_csv(sources))
    license_paths = _find_license_files(source_root, sources.source)
    for path in license_paths:
        (directory / "original" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_root / path, directory / "original" / path)
    lines = [
        "The audio of this export is derived from the files in sources.csv, and their terms apply to it.",
        DATA_SET_TERMS.get(kind, OTHER_TERMS),
        "The source's own licence files are in original/." if license_paths else "The source has no licence file.",
    ]
    (directory / "README.txt").write_text("\n".join(lines) + "\n")


def _find_license_files(root: Path, source_paths: Iterable[str]) -> list[Path]:
    """Return the licence files, relative to `root`, in each directory between `root` and one of `source_paths`."""
    directories = {Path("FSD50K.doc"), *(parent for path in source_paths for parent in Path(path).parents)}
    return sorted(
        path.relative_to(root)
        for directory in directories
        if not directory.is_absolute() and ".." not in directory.parts
        for path in (root / directory).glob("*")
        if LICENSE_FILE_NAME.match(path.name) and path.is_file()
    )


def _read_credits(source_kind: str, root: Path, source_paths: Iterable[str]) -> dict[str, Credit]:
    """Return the credit of each of `source_paths` that the published data set's own files give."""
    stems = {path: PurePosixPath(path).stem for path in source_paths}
    credits: dict[str, Credit] = {}
    if source_kind == "esc50" and (root / "LICENSE").is_file():
        matches = ESC50_ATTRIBUTION.finditer(read_text(root / "LICENSE"))
        credits = {match["stem"]: (match["license"], match["credit"]) for match in matches}
        # The licence file omits the class number that ends a clip's name.
        stems = {path: stem.rpartition("-")[0] for path, stem in stems.items()}
    elif source_kind == "fsd50k":
        for path in root.glob("FSD50K.metadata/*_clips_info_FSD50K.json"):
            credits |= _read_fsd50k_credits(path)
    return {path: credits[stem] for path, stem in stems.items() if stem in credits}


def _read_fsd50k_credits(path: Path) -> dict[str, Credit]:
    try:
        return {
            name: (clip["license"], f"{clip['title']} (Freesound {name}) by {clip['uploader']}")
            for name, clip in json.loads(path.read_bytes()).items()
        }
    except ValueError, KeyError, TypeError, AttributeError:
        raise ShotcallerError(f"{path} is not FSD50K's clip metadata. Restore it, or remove it.") from None
