"""Converting a resolved experiment, such as a finished run's, back to settings that reproduce it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from fsl.config.schema import Experiment
from fsl.errors import ShotcallerError
from fsl.files.discovery import find_manifests

RECORD_FILE = "record.json"


def dump_settings(experiment: Experiment) -> dict[str, object]:
    """Return every setting of `experiment`, except a section's seed that equals the top-level `seed`.

    Those are omitted so that an override of `seed` still applies to them.
    """
    settings = experiment.model_dump(mode="json")
    for name, section in experiment:
        if getattr(section, "seed", None) == experiment.seed:
            del settings[name]["seed"]
    return settings


def read_run_settings(run_directory: Path) -> dict[str, object]:
    """Return the settings of the finished run in `run_directory`, which any release may have written."""
    record_path = run_directory / RECORD_FILE
    try:
        config = json.loads(record_path.read_bytes())["config"]
        if _used_top_level_classes(config["source"]):
            config["source"]["class_depth"] = 1
        return dump_settings(Experiment.model_validate(config))
    except ValueError, TypeError, KeyError:
        raise ShotcallerError(
            f"{record_path} has no valid config. Restore it, or upgrade if a newer Shotcaller wrote it."
        ) from None


def _used_top_level_classes(source: Mapping[str, str]) -> bool:
    """Before `source.class_depth`, the classes of a directory without a manifest were its direct subdirectories."""
    if "class_depth" in source or source["kind"] != "folder":
        return False
    root = Path(source["root"])
    # A run's record does not state whether it read a manifest.
    return os.access(root, os.R_OK) and not find_manifests(root)
