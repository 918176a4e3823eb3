"""The server process's review session, which all browser tabs share, and the thread that updates its ranking."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path

from dashboard.review.settings import SETTINGS_VARIABLE, ReviewSettings
from fsl.tagging.review.session import ReviewSession

UPDATE_TIMEOUT_SECONDS = 2.0


class RankingUpdater:
    """Updates the ranking of `session` in a thread, so that a large collection does not delay labelling."""

    def __init__(self, session: ReviewSession) -> None:
        self.session = session
        self._executor = ThreadPoolExecutor(1)
        self._last_update_seconds = 0.0
        self._future = self._executor.submit(self._update_ranking)

    @property
    def is_running(self) -> bool:
        return not self._future.done()

    def request_update(self, label: str) -> None:
        """Start an update if the model has changed, and wait for at most `UPDATE_TIMEOUT_SECONDS`.

        It does not wait if the last update took longer. It waits to the end, and so raises any error, if `label`
        has no ranking yet or the last update failed.
        """
        if self.session.is_ranking_current():
            return
        is_required = label not in self.session.ranking or (self._future.done() and self._future.exception())
        timeout = UPDATE_TIMEOUT_SECONDS if self._last_update_seconds <= UPDATE_TIMEOUT_SECONDS else 0
        future = self._future = self._executor.submit(self._update_ranking)
        if wait([future], None if is_required else timeout).done:
            future.result()

    def _update_ranking(self) -> None:
        if not self.session.is_ranking_current():
            start_time = time.monotonic()
            self.session.update_ranking()
            self._last_update_seconds = time.monotonic() - start_time


@cache
def get_updater() -> RankingUpdater:
    """Return this process's updater. The first call opens the session that `SETTINGS_VARIABLE` describes."""
    settings = ReviewSettings(**json.loads(Path(os.environ[SETTINGS_VARIABLE]).read_bytes()))
    return RankingUpdater(settings.open_session())
