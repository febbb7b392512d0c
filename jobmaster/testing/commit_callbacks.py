"""Running the `on_commit` callbacks that wait for a commit which a `TestCase` never makes. Each runs once at most."""

import logging

from django.db import connections

from jobmaster.testing.django_internals import leave_captured_callbacks_to_the_test, take_commit_callbacks

logger = logging.getLogger("jobmaster")

# At import, because a test may capture callbacks before it first calls drain().
leave_captured_callbacks_to_the_test()


def run_commit_callbacks(*, all_robust: bool = False) -> None:
    while pending := [entry for one in connections.all(initialized_only=True) for entry in take_commit_callbacks(one)]:
        for callback, robust in pending:
            try:
                callback()
            except Exception:
                if not (robust or all_robust):
                    raise
                logger.exception("Error calling %r in on_commit().", callback)
