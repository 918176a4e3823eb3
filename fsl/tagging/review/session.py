"""A review in progress: one model file and a set of recordings, shared by any number of threads."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fsl.errors import ShotcallerError
from fsl.tagging.model import TaughtModel
from fsl.tagging.model_file import lock_model_file, read_model_checksum, write_model_file
from fsl.tagging.review.labelling import add_verdict, get_taught_class, remove_verdict
from fsl.tagging.review.ranking import Ranker
from fsl.tagging.review.recordings import ProgressCallback, Recording, RecordingCache
from fsl.tagging.review.records import Candidate, Verdict
from fsl.tagging.tag import list_sample_rate_notices


class ReviewSession:
    """Each edit is in the model file when its method returns. Edits by other processes are read, and preserved.

    Construction decodes and embeds the recordings that are not yet in the cache.

    Args:
        model_path: The model's file.
        paths: The audio files.
        home: The directory whose `review` subdirectory is the cache.
        channel: The audio channel, from 1. None combines all channels.
        device: Where the encoder runs.
        report_progress: Called at the start of each step, and after each file.

    Attributes:
        ranking: The last result of `update_ranking`.
        notices: The files that are left out, were decoded only in part, or have too low a sample rate.
    """

    def __init__(
        self,
        model_path: Path,
        paths: Sequence[Path],
        home: Path,
        *,
        channel: int | None = None,
        device: str = "cpu",
        report_progress: ProgressCallback = lambda step, done, total: None,
    ) -> None:
        self.model_path, self._home = model_path, home
        self._model_lock, self._ranking_lock = threading.RLock(), threading.Lock()
        self._checksum = read_model_checksum(model_path)
        self._model = TaughtModel.load(model_path, home, device)
        if not self._model.classes:
            raise ShotcallerError(
                f"{model_path} has no class that was taught with 0.3.0 or later, and only those can be reviewed. "
                f"Add one: shotcaller teach {model_path} --label NAME FILE..."
            )
        if not os.access(directory := model_path.resolve().parent, os.W_OK):
            raise ShotcallerError(f"Labels are saved in the model, but {directory} is read-only. Copy it elsewhere.")
        self._cache = RecordingCache(paths, home / "review", channel, report_progress)
        self._ranker = Ranker(self._cache)
        self._ranker.index_recordings(self._model)
        self._cache.remove_expired_entries()
        self.ranking: dict[str, pd.DataFrame] = {}
        self._ranked_model: TaughtModel | None = None
        bands = {label: taught.band_hertz for label, taught in self._model.classes.items()}
        self.notices = self._cache.notices + [
            notice
            for recording in self.recordings.values()
            for notice in list_sample_rate_notices(recording.path, recording.sample_rate, bands)
        ]

    @property
    def recordings(self) -> Mapping[str, Recording]:
        """The usable files, by id."""
        return self._cache.recordings

    def read_model(self) -> TaughtModel:
        """Return the model as it is in its file. The result is a snapshot, which the caller must not change."""
        with self._model_lock:
            # The checksum is read first, so a write between the two reads only causes another reload.
            if (checksum := read_model_checksum(self.model_path)) != self._checksum:
                loaded = TaughtModel.load(self.model_path, self._home, self._model.device)
                self._model, self._checksum = replace(loaded, _encoder=self._model.encoder), checksum
            return self._model

    def is_ranking_current(self) -> bool:
        """Return whether `ranking` includes every edit of the model."""
        return self._ranked_model is self.read_model()

    def update_ranking(self) -> dict[str, pd.DataFrame]:
        """Refit what has changed, and return `Ranker.find_candidates`. Edits can be saved meanwhile."""
        with self._ranking_lock:
            if (model := self.read_model()) is not self._ranked_model:
                self.ranking = self._ranker.find_candidates(model)
                self._ranked_model = model
            return self.ranking

    def save_verdict(self, candidate: Candidate, verdict: Verdict) -> None:
        """Teach `verdict` to the model, replacing any earlier verdict on `candidate`."""
        with self._edit_model() as model:
            add_verdict(model, self.recordings[candidate.recording_id], candidate, verdict)

    def undo_verdict(self, candidate: Candidate) -> None:
        """Remove the verdict on `candidate`, and what it taught."""
        with self._edit_model() as model:
            remove_verdict(model, candidate)

    def save_threshold(self, label: str, threshold: float) -> None:
        """Set the lowest score, from 0 to 1, at which `tag` reports `label`."""
        if not 0 <= threshold <= 1:
            raise ShotcallerError(f"threshold={threshold} must be between 0 and 1.")
        with self._edit_model() as model:
            get_taught_class(model, label)
            model.thresholds[label] = threshold

    @contextlib.contextmanager
    def _edit_model(self) -> Iterator[TaughtModel]:
        """Yield a copy of the current model, which replaces the file if the block succeeds."""
        with lock_model_file(self.model_path):
            model = self.read_model().copy()
            yield model
            with self._model_lock:
                # Fitting is left to `update_ranking`, so that saving is fast.
                write_model_file(model, self.model_path)
                self._model, self._checksum = model, read_model_checksum(self.model_path)
