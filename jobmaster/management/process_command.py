"""What the long-running commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError

from jobmaster.exceptions import JobMasterError
from jobmaster.process import console, startup
from jobmaster.process.connections import DATABASE_ERRORS
from jobmaster.store.cluster import clusters


@contextmanager
def plain_errors() -> Iterator[None]:
    """A cause in a line, not a traceback."""
    try:
        yield
    except (JobMasterError, ImproperlyConfigured) as error:
        raise CommandError(str(error)) from error
    except DATABASE_ERRORS as error:
        raise CommandError(f"The database refused: {' '.join(str(error).split())}") from error


def start_up(cluster: str | None, verbosity: int) -> str:
    """Returns the names of the clusters in scope, to print."""
    console.set_up(sys.stdout, verbosity)
    with plain_errors():
        startup.prepare(cluster)
        return ", ".join(config.name for config in startup.in_scope(clusters.every(), cluster))
