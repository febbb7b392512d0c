import logging
import threading

from jobmaster.worker import console

logger = logging.getLogger("jobmaster")


def test_lines_wait_for_a_stuck_handler_up_to_a_bound_and_the_loss_is_told(monkeypatch):
    is_free, written = threading.Event(), []
    handler = logging.Handler()
    handler.emit = lambda record: is_free.wait() and written.append(record.getMessage())
    monkeypatch.setattr(logger, "handlers", [handler])
    monkeypatch.setattr(console, "_MOST_WAITING", 3)
    thread = console.ConsoleThread()
    for number in range(5):
        logger.warning("line %d", number)
    is_free.set()
    assert thread.close()
    assert written == ["line 0", "line 1", "line 2", "Logging could not keep up: 2 line(s) and outcome(s) went untold."]
    assert not logger.filters
