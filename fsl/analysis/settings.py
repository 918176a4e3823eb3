"""The settings and provenance in which runs or studies differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from fsl.analysis.replicates import list_pooled_runs
from fsl.config.schema import Experiment
from fsl.config.stored import dump_settings
from fsl.files.hashing import compute_digest
from fsl.runs import Run
from fsl.runs.study import Study
from fsl.store import schemas

# Settings that are reported even if only one run has them. Other absent keys reflect a different release or encoder.
OPTIONAL_PREFIXES = ("weights.", "method_options.", "study.")


def compare_configs(first: Run | Study, second: Run | Study) -> pd.DataFrame:
    """Return the columns `setting`, `A` and `B`, for each differing setting, weights hash, version or source digest."""
    first_settings, second_settings = _collect_settings(first), _collect_settings(second)
    keys = [key for key in first_settings if key in second_settings and first_settings[key] != second_settings[key]]
    keys += [key for key in sorted(first_settings.keys() ^ second_settings.keys()) if key.startswith(OPTIONAL_PREFIXES)]
    rows = [(key, str(first_settings.get(key)), str(second_settings.get(key))) for key in keys]
    return pd.DataFrame(rows, columns=["setting", "A", "B"])


def _collect_settings(source: Run | Study) -> dict[str, object]:
    """Return the config and provenance of a run by dotted key. A study has those of its first run, and its design."""
    if isinstance(source, Study):
        design = {key: value for key, value in source.record.items() if key in ("sweep", "seeds", "folds")}
        return _collect_settings(list_pooled_runs(source)[0].run) | dict(flatten_mapping(design, "study."))
    encoders = {
        name: {"weights_sha256": encoder["weights_sha256"], "precision": encoder["precision"]}
        for name, encoder in source.record["encoders"].items()
    }
    settings = source.experiment.model_dump(mode="json") | {"encoder": encoders, "version": source.record["versions"]}
    source_digest = compute_digest(source.read_table(schemas.CATALOG, columns=["label", "sha256", "start", "end"]))
    return dict(flatten_mapping(settings)) | {"source files": source_digest[:8]}


def flatten_mapping(mapping: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each value in the nested `mapping` that is no table, with its dotted key after `prefix`."""
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def find_differing_settings(experiments: Sequence[Experiment]) -> list[dict[str, object]]:
    """Return each experiment's values of the dotted keys that vary among those of its preset and source kind.

    An experiment's least common values come first. A section's seed is omitted where `seed` gives it.
    """
    settings = [dict(flatten_mapping(dump_settings(experiment))) for experiment in experiments]
    groups = [(experiment.preset, experiment.source.kind) for experiment in experiments]
    group_sizes = Counter(groups)
    value_counts = Counter(
        (group, key, repr(value)) for group, items in zip(groups, settings, strict=True) for key, value in items.items()
    )
    differences = []
    for group, items in zip(groups, settings, strict=True):
        counts = {key: value_counts[group, key, repr(value)] for key, value in items.items()}
        keys = sorted((key for key in items if counts[key] < group_sizes[group]), key=counts.__getitem__)
        differences.append({key: items[key] for key in keys})
    return differences
