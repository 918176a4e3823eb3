import threading

import pytest

from dashboard.review import state
from fsl.errors import ShotcallerError
from tests.helpers import wait_until


class BlockingSession:
    """Its ranking is outdated, and an update lasts until `released` is set."""

    def __init__(self, error=None):
        self.ranking, self.released, self._error = {"owl": "previous"}, threading.Event(), error

    def is_ranking_current(self):
        return self.ranking["owl"] == "updated"

    def update_ranking(self):
        self.released.wait(30)
        if self._error:
            raise self._error
        self.ranking = {"owl": "updated"}


@pytest.fixture(autouse=True)
def zero_timeout(monkeypatch):
    monkeypatch.setattr(state, "UPDATE_TIMEOUT_SECONDS", 0)


def test_slow_update_continues_in_background():
    updater = state.RankingUpdater(session := BlockingSession())
    updater.request_update("owl")
    assert (updater.is_running, session.ranking["owl"]) == (True, "previous")
    session.released.set()
    wait_until(lambda: not updater.is_running)
    assert session.ranking["owl"] == "updated"


def test_background_error_is_raised_by_next_request():
    updater = state.RankingUpdater(session := BlockingSession(ShotcallerError("the file changed")))
    updater.request_update("owl")
    session.released.set()
    wait_until(lambda: not updater.is_running)
    with pytest.raises(ShotcallerError, match="the file changed"):
        updater.request_update("owl")
