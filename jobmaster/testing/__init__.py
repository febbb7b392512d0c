"""Helpers for a project's own tests. They use the real store, in the test's own process and transaction."""

from jobmaster.testing.assertions import assert_enqueued, assert_not_enqueued, enqueued
from jobmaster.testing.draining import drain

__all__ = ["assert_enqueued", "assert_not_enqueued", "drain", "enqueued"]
