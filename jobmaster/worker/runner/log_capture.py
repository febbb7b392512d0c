"""Turning what a job logs into lines to store, up to its cap."""

import logging
import time
from collections.abc import Callable

from jobmaster.values import bounds
from jobmaster.values.attempts import LogLine
from jobmaster.worker.runner.attribution import current_attempt, follow_threads
from jobmaster.worker.runner.log_records import label_and_mask_records

_HIGHEST_LEVEL = 2**31 - 1


class LogCapture(logging.Handler):
    def __init__(self, deliver: Callable[[LogLine], None]) -> None:
        super().__init__()
        self._deliver = deliver
        self._loggers: list[logging.Logger] = []

    def install(self) -> None:
        follow_threads()
        label_and_mask_records()
        known = logging.root.manager.loggerDict.values()
        self._loggers = [logging.root, *(one for one in known if isinstance(one, logging.Logger) and not one.propagate)]
        for logger in self._loggers:
            logger.addHandler(self)

    def uninstall(self) -> None:
        for logger in self._loggers:
            logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        attempt = current_attempt()
        if attempt is None or attempt.is_over or attempt.log_lines >= bounds.LOG_LINES:
            return
        try:
            # A record takes any number as its level, and a filter may make anything of its name.
            level = max(0, min(int(record.levelno or 0), _HIGHEST_LEVEL))
            name = attempt.scrub(str(record.name), bounds.SHORT_NAME_LENGTH)[: bounds.NAME_LENGTH]
            line = LogLine(time.monotonic(), level, name, attempt.scrub(self.format(record), bounds.LOG_LINE_LENGTH))
        except Exception:
            self.handleError(record)
            return
        attempt.log_lines += 1
        if attempt.log_lines == bounds.LOG_LINES:
            notice = f"No more is stored: a job keeps {bounds.LOG_LINES} lines."
            line = LogLine(line.at, logging.WARNING, "jobmaster", notice)
        if attempt.atomic:
            attempt.atomic.lines.append(line)
        self._deliver(line)
