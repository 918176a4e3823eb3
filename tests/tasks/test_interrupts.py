import signal

import pytest

from tasks.interrupts import defer_stop_signals


@pytest.fixture
def interrupting_handler():
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    yield
    signal.signal(signal.SIGTERM, previous_handler)


def test_signal_is_delivered_after_block(interrupting_handler):
    steps = []
    with pytest.raises(KeyboardInterrupt), defer_stop_signals():
        signal.raise_signal(signal.SIGTERM)
        steps.append("finished")
    assert steps == ["finished"]
