"""Importing this has a runner give up a connection after one idle second."""

from jobmaster.worker.runner import connections

connections.TRUSTED_IDLE = 1.0
