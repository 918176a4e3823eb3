"""FSD50K (Fonseca et al., 2020), filtered as in section 2 of "Who calls the shots?"."""

import io
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import pandas as pd
import soundfile

from fsl.core.progress import report_progress
from fsl.core.seeding import compute_stable_id
from fsl.errors import ShotcallerError
from fsl.files.archives import read_zip_members, write_member
from fsl.files.downloads import Download, download_file, list_record_files
from fsl.sources.fsd_classes import NOT_LEAVES, PAPER_CLASSES, VOCABULARY
from fsl.sources.listing import Listing, build_file_table

URL = "https://zenodo.org/records/4060432/files"
PUBLISHED = {
    "FSD50K.ground_truth.zip": (334_701, "ca27382c195e37d2269c4c866dd73485"),
    "FSD50K.metadata.zip": (6_700_838, "b9ea0c829a411c1d42adb9da539ed237"),
    "FSD50K.dev_audio.z01": (3_221_225_472, "faa7cf4cc076fc34a44a479a5ed862a3"),
    "FSD50K.dev_audio.z02": (3_221_225_472, "8f9b66153e68571164fb1315d00bc7bc"),
    "FSD50K.dev_audio.z03": (3_221_225_472, "1196ef47d267a993d30fa98af54b7159"),
    "FSD50K.dev_audio.z04": (3_221_225_472, "d088ac4e11ba53daf9f7574c11cccac9"),
    "FSD50K.dev_audio.z05": (3_221_225_472, "81356521aa159accd3c35de22da28c7f"),
    "FSD50K.dev_audio.zip": (2_306_663_327, "c480d119b8f7a7e32fdb58f3ea4d6c5a"),
    "FSD50K.eval_audio.z01": (3_221_225_472, "3090670eaeecc013ca1ff84fe4442aeb"),
    "FSD50K.eval_audio.zip": (3_037_675_767, "6fa47636c3a3ad5c7dfeba99f2637982"),
}
ARCHIVES = ("ground_truth", "metadata", "dev_audio", "eval_audio")
GROUND_TRUTH = "FSD50K.ground_truth"
RATINGS = "FSD50K.metadata/pp_pnp_ratings_FSD50K.json"
# Written by a download: the paths of the clips that were too long, and so were not extracted.
TOO_LONG = "too_long.json"
MAX_SECONDS = 4.0
MIN_CLIPS = 20
TRAINING_PER_VALIDATION = 5
# About 10,300 clips of at most 4 s, at 16 bits and 44.1 kHz.
UNPACKED_BYTES = 2_000_000_000


def list_published_files(url: str | None) -> list[Download]:
    """List the archives at `url`: a mirror, a Zenodo record's API URL, or None for the published record."""
    if url and "/api/records/" in url:
        return list_record_files(url)
    base_url = (url or URL).rstrip("/")
    return [Download(name, f"{base_url}/{name}", size, f"md5:{md5}") for name, (size, md5) in PUBLISHED.items()]


def download_fsd50k(destination: Path, *, scratch: Path, url: str | None = None) -> None:
    """Download the archives into `scratch`, and extract the tables and the filtered clips to `destination`."""
    files = sorted(list_published_files(url), key=lambda file: file.name)
    parts = {
        archive: [download_file(file, scratch) for file in files if file.name.startswith(f"FSD50K.{archive}.z")]
        for archive in ARCHIVES
    }
    if missing_archives := [archive for archive in ARCHIVES if not parts[archive]]:
        raise ShotcallerError(f"{url} has no FSD50K.{missing_archives[0]}.zip.")
    for archive in ARCHIVES[:2]:
        for name, content in read_zip_members(parts[archive], lambda name: name.startswith((GROUND_TRUTH, RATINGS))):
            write_member(destination, name, content)
    selected_paths, too_long_paths = set(filter_tables(destination)[0].path), []
    for archive in ARCHIVES[2:]:
        for name, content in read_zip_members(parts[archive], selected_paths.__contains__):
            report_progress(f"extracting {name}")
            if _is_too_long(io.BytesIO(content)):
                too_long_paths.append(name)
            else:
                write_member(destination, name, content)
    (destination / TOO_LONG).write_text(json.dumps(too_long_paths))


def filter_tables(root: Path) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the clips in `root`'s tables that pass every metadata filter, and the count after each filter."""
    try:
        vocabulary = pd.read_csv(root / GROUND_TRUTH / "vocabulary.csv", names=["index", "label", "mid"])
        leaves = {row.mid: row.label for row in vocabulary.itertuples() if row.label not in NOT_LEAVES}
        ratings = json.loads((root / RATINGS).read_bytes())
        sets = {name: pd.read_csv(root / GROUND_TRUTH / f"{name}.csv", dtype=str) for name in ("dev", "eval")}
        clips = pd.concat([table[["fname", "mids"]].assign(set=name) for name, table in sets.items()])
    except FileNotFoundError as error:
        raise ShotcallerError(
            f"{error.filename} is missing. Set source.root to the directory in which FSD50K's archives "
            "were unpacked, or omit it to download."
        ) from None
    except (ValueError, KeyError) as error:
        raise ShotcallerError(f"The tables in {root} are not FSD50K's: {error}") from None
    steps = _count_clips_by_set("clips", clips)
    clips["leaves"] = [[mid for mid in mids.split(",") if mid in leaves] for mids in clips.mids]
    clips = clips[clips.leaves.map(len) == 1]
    steps |= _count_clips_by_set("with one leaf label", clips)
    clips = clips.assign(mid=clips.leaves.str[0])
    is_predominant = [
        row.set == "eval" or _is_predominant(row.mid, ratings.get(row.fname, {}), leaves) for row in clips.itertuples()
    ]
    clips = clips[is_predominant].assign(label=lambda table: table.mid.map(leaves))
    steps |= _count_clips_by_set("rated present and predominant", clips[clips.set == "dev"])
    clips = clips[clips.label.isin(VOCABULARY)]
    steps |= _count_clips_by_set("in the paper's classes", clips)
    return clips.assign(path="FSD50K." + clips.set + "_audio/" + clips.fname + ".wav").reset_index(drop=True), steps


def list_fsd50k(root: Path, *, seed: int) -> Listing:
    """List the clips below `root` that pass all of the paper's filters. `seed` selects the validation clips."""
    clips, steps = filter_tables(root)
    for directory in sorted({PurePosixPath(path).parent for path in clips.path}):
        if not (root / directory).is_dir():
            raise ShotcallerError(f"{root / directory} is missing. Unpack its archive, or omit source.root.")
    skipped_paths = set(json.loads((root / TOO_LONG).read_bytes())) if (root / TOO_LONG).exists() else set()
    clips = clips[[path not in skipped_paths and not _is_too_long(root / path) for path in clips.path]]
    steps |= _count_clips_by_set("shorter than 4 s", clips)
    clips = clips[clips.groupby("label").path.transform("size") >= MIN_CLIPS]
    steps |= _count_clips_by_set(f"in classes of at least {MIN_CLIPS}", clips)

    shuffled = clips.sort_values("fname", key=lambda names: names.map(lambda name: compute_stable_id(seed, name)))
    is_validation = shuffled.groupby(["label", "set"]).cumcount() % (TRAINING_PER_VALIDATION + 1) == 1
    parts = is_validation.map({True: "val", False: "train"}).mask(shuffled.set == "eval", "test")
    rows = list(zip(shuffled.path, shuffled.label, shuffled.fname, parts, strict=True))
    return Listing(root, build_file_table(rows), trim="edges", published=True, classes=PAPER_CLASSES, steps=steps)


def _is_predominant(mid: str, ratings: Mapping[str, list[float]], leaves: Mapping[str, str]) -> bool:
    return [rated_mid for rated_mid in ratings if rated_mid in leaves] == [mid] and all(
        rating == 1 for rating in ratings[mid]
    )


def _is_too_long(file: Path | io.BytesIO) -> bool:
    try:
        with soundfile.SoundFile(file) as audio:
            return bool(audio.frames >= MAX_SECONDS * audio.samplerate)
    except soundfile.LibsndfileError:
        # The decoding stage reports the file in `left_out`.
        return False


def _count_clips_by_set(step: str, clips: pd.DataFrame) -> dict[str, int]:
    return {f"{name} {step}": len(group) for name, group in clips.groupby("set")}
