"""What the long-running commands share."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, CommandError
from django.core.management.base import OutputWrapper

from jobmaster.api import registry
from jobmaster.checks import without_absent_task_backends
from jobmaster.exceptions import JobMasterError
from jobmaster.process import console
from jobmaster.process.connections import DATABASE_ERRORS


@contextmanager
def plain_errors() -> Iterator[None]:
    """A cause in a line, not a traceback."""
    try:
        yield
    except (JobMasterError, ImproperlyConfigured) as error:
        raise CommandError(str(error)) from error
    except DATABASE_ERRORS as error:
        raise CommandError(f"The database refused: {' '.join(str(error).split())}") from error


class ProcessCommand(BaseCommand):
    # Those of the system checks, kept until logging is set up.
    _warnings = ""

    def check(self, *args: Any, **kwargs: Any) -> None:
        # From Django 6.1 the checks connect to every database by default, and so fail while one is down.
        kwargs["databases"] = []
        stderr, self.stderr = self.stderr, OutputWrapper(warnings := StringIO())
        try:
            with without_absent_task_backends():
                super().check(*args, **kwargs)
        finally:
            self.stderr = stderr
        self._warnings = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", warnings.getvalue()).split())

    def start_up(self, verbosity: int) -> None:
        console.set_up(sys.stdout, verbosity)
        if self._warnings:
            console.console.warning("%s", self._warnings)
        with plain_errors():
            registry.discover()
