"""Scoring the cached recordings with a model, as `tag` would, and repeating only the work that an edit changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.tagging.examples import FeatureSpec
from fsl.tagging.fitting import fit_classifier
from fsl.tagging.frame_index import FrameIndex
from fsl.tagging.model import TaughtModel
from fsl.tagging.references import ReferenceFeatures
from fsl.tagging.review.kernel_cache import KernelCache
from fsl.tagging.review.recordings import RecordingCache, hash_projection
from fsl.tagging.tag import convert_to_event_rows, resolve_competition

# For all feature specs together. An hour at the base resolution takes 270 MB.
KERNEL_CACHE_BYTES = 2**30

# Rows of start, end and relative score, by label.
type CandidateRows = dict[str, NDArray[np.float64]]


@dataclass
class _SpecState:
    references: ReferenceFeatures
    # By recording id, as is `candidates`.
    indexes: dict[str, FrameIndex]
    kernel_cache_bytes: int
    candidates: dict[str, CandidateRows] = field(default_factory=dict)
    # The examples that `candidates` was computed from.
    example_keys: list[tuple[str, str, bool]] | None = None

    @cached_property
    def kernel_cache(self) -> KernelCache:
        return KernelCache(self.indexes, self.references.shared_negatives.landmarks, self.kernel_cache_bytes)


class Ranker:
    """Finds every class's candidates in the recordings of `cache`. It is not thread-safe."""

    def __init__(self, cache: RecordingCache) -> None:
        self._cache = cache
        self._states: dict[FeatureSpec, _SpecState] = {}
        self._background_keys: dict[FeatureSpec, str | None] = {}

    def index_recordings(self, model: TaughtModel) -> None:
        """Load or compute the embeddings that `model` needs. Only a new feature spec or background needs any."""
        background_keys = {
            spec: hash_projection(model.references[spec].projection) if model.has_background(spec) else None
            for spec in model.specs
        }
        if background_keys != self._background_keys:
            self._states = {
                spec: _SpecState(
                    references,
                    self._cache.load_indexes(model.encoder, spec, references.projection),
                    KERNEL_CACHE_BYTES // len(model.specs),
                )
                for spec, references in self._cache.load_references(model).items()
            }
            self._background_keys = background_keys

    def find_candidates(self, model: TaughtModel) -> dict[str, pd.DataFrame]:
        """Return for each class a table of recording_id, start, end and score: `tag`'s events at threshold 0."""
        self.index_recordings(model)
        for spec, state in self._states.items():
            self._update_state(model, spec, state)
        bands = {label: taught.band_hertz for label, taught in model.classes.items()}
        scored = {
            recording.id: resolve_competition(
                {
                    label: rows
                    for state in self._states.values()
                    for label, rows in state.candidates[recording.id].items()
                },
                bands,
                recording.sample_rate,
            )
            for recording in self._cache.recordings.values()
        }
        return {label: _build_table(scored, label) for label in model.classes}

    def _update_state(self, model: TaughtModel, spec: FeatureSpec, state: _SpecState) -> None:
        # A class's negatives affect only its own classifier.
        example_keys = [
            (label, example.id, example.is_negative)
            for label, taught in model.classes.items()
            for example in (taught.examples if taught.spec == spec else taught.positives)
        ]
        if example_keys != state.example_keys:
            classifier = fit_classifier(model.encoder, model.classes, spec, state.references).classifier
            state.candidates = state.kernel_cache.find_candidates(classifier)
            state.example_keys = example_keys


def _build_table(scored: Mapping[str, CandidateRows], label: str) -> pd.DataFrame:
    parts = [convert_to_event_rows(rows.get(label, np.empty((0, 3)))) for rows in scored.values()]
    table = pd.DataFrame(np.concatenate(parts), columns=["start", "end", "score"])
    table.insert(0, "recording_id", pd.Index(list(scored)).repeat(list(map(len, parts))))
    return table
