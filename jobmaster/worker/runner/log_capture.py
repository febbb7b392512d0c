"""Turning what a job logs into lines to store, up to its cap."""

import logging
import time
from collections.abc import Callable

from jobmaster.values import bounds
from jobmaster.values.attempts import LogLine
from jobmaster.values.text import storable
from jobmaster.worker.runner.attempt import Attempt


class LogCapture(logging.Handler):
    def __init__(self, deliver: Callable[[LogLine], None]) -> None:
        super().__init__()
        self._deliver = deliver
        self._attempt: Attempt | None = None
        self._room = 0
        self._loggers: list[logging.Logger] = []

    def install(self) -> None:
        known = logging.root.manager.loggerDict.values()
        self._loggers = [logging.root, *(one for one in known if isinstance(one, logging.Logger) and not one.propagate)]
        for logger in self._loggers:
            logger.addHandler(self)

    def uninstall(self) -> None:
        for logger in self._loggers:
            logger.removeHandler(self)

    def follow(self, attempt: Attempt | None) -> None:
        self._attempt = attempt
        if attempt:
            self._room = bounds.LOG_LINES - attempt.job.log_lines

    def emit(self, record: logging.LogRecord) -> None:
        attempt = self._attempt
        if attempt is None or self._room <= 0:
            return
        try:
            message = attempt.scrub(self.format(record), bounds.LOG_LINE_LENGTH)
        except Exception:
            self.handleError(record)
            return
        self._room -= 1
        line = LogLine(time.monotonic(), int(record.levelno), storable(record.name, bounds.SHORT_NAME_LENGTH), message)
        if not self._room:
            notice = f"No more is stored: a job keeps {bounds.LOG_LINES} lines."
            line = LogLine(line.at, logging.WARNING, "jobmaster", notice)
        self._deliver(line)
