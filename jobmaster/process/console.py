"""What a long-running command prints. It all goes through `logging`, and LOGGING has the first say."""

import logging
import threading
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.utils.log import AdminEmailHandler, RequireDebugTrue

from jobmaster.values.text import one_line

# The running commentary. Failures and cluster events go to the logger "jobmaster".
console = logging.getLogger("jobmaster.console")


class _TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """A traceback may quote anything."""
        return "\n".join(map(one_line, super().format(record).split("\n")))


def set_up(stream: Any, verbosity: int) -> None:
    if not verbosity:
        console.setLevel(max(console.getEffectiveLevel(), logging.WARNING))
    logging.captureWarnings(True)
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = _log_end_of_thread

    ours, root = logging.getLogger("jobmaster"), logging.getLogger()
    if not ours.handlers:
        # Django mails the admins only what its own logger is told.
        mailers = [h for h in logging.getLogger("django").handlers if isinstance(h, AdminEmailHandler)]
        ours.handlers = [h for h in mailers if h not in root.handlers]
    if not root.handlers:
        fallback = logging.StreamHandler(stream)
        fallback.setFormatter(_TerminalFormatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
        fallback.addFilter(lambda record: _is_worth_printing(record, verbosity))
        root.addHandler(fallback)
        # So that what jobs log at INFO is stored.
        root.setLevel(min(root.level, logging.INFO))


def _log_end_of_thread(ended: threading.ExceptHookArgs) -> None:
    if ended.exc_type is not SystemExit:
        name = ended.thread.name if ended.thread else ""
        logging.getLogger("py.threading").error("Exception in thread %s", name, exc_info=ended.exc_value)


def _is_worth_printing(record: logging.LogRecord, verbosity: int) -> bool:
    if any(_prints(handler, record) for handler in _handlers_below_root(record.name)):
        return False
    return record.levelno >= logging.WARNING or verbosity >= (1 if record.name.partition(".")[0] == "jobmaster" else 2)


def _handlers_below_root(name: str) -> Iterator[logging.Handler]:
    logger = logging.root.manager.loggerDict.get(name)
    while isinstance(logger, logging.Logger) and logger.parent:
        yield from logger.handlers
        logger = logger.parent


def _prints(handler: logging.Handler, record: logging.LogRecord) -> bool:
    """Whether the terminal's share of this record is the handler's business. If in doubt, it is."""
    if isinstance(handler, AdminEmailHandler | logging.NullHandler):
        return False
    if not settings.DEBUG and any(isinstance(one, RequireDebugTrue) for one in handler.filters):
        return False
    if isinstance(handler, logging.FileHandler):
        return handler.baseFilename.startswith(("/dev/", "/proc/"))
    return isinstance(handler, logging.StreamHandler) or record.levelno >= handler.level
