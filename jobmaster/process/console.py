"""What a long-running command prints. The project's own logging set-up, where there is one, is left as it is."""

import logging
from typing import Any

from django.conf import settings
from django.utils.log import AdminEmailHandler

from jobmaster.values.text import one_line

# The running commentary. Failures and cluster events go to the logger "jobmaster".
console = logging.getLogger("jobmaster.console")


class _TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """A traceback may quote anything."""
        return "\n".join(map(one_line, super().format(record).split("\n")))


def set_up(stream: Any, verbosity: int) -> None:
    formatter = _TerminalFormatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
    commentary = logging.StreamHandler(stream)
    commentary.setFormatter(formatter)
    console.handlers, console.propagate = [commentary], False
    console.setLevel(logging.INFO if verbosity else logging.WARNING)

    ours, root = logging.getLogger("jobmaster"), logging.getLogger()
    if not ours.handlers:
        # Django mails the admins only what its own logger is told.
        mailers = [h for h in logging.getLogger("django").handlers if isinstance(h, AdminEmailHandler)]
        ours.handlers = [h for h in mailers if h not in root.handlers]
    if not root.handlers:
        fallback = logging.StreamHandler(stream)
        fallback.setFormatter(formatter)
        fallback.addFilter(lambda record: _is_worth_printing(record, verbosity))
        root.addHandler(fallback)
        # So that what jobs log at INFO is stored.
        root.setLevel(min(root.level, logging.INFO))


def _is_worth_printing(record: logging.LogRecord, verbosity: int) -> bool:
    package = str(record.name).partition(".")[0]
    if package == "django" and settings.DEBUG:
        return False  # Django prints these itself.
    return record.levelno >= logging.WARNING or verbosity >= (1 if package == "jobmaster" else 2)
