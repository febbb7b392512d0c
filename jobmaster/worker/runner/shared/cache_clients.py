"""Django would give each coroutine a cache client of its own, and so a new connection for each of hundreds of jobs.

One for all would not do either: a cache's async methods call its sync ones on a pool's threads, and not every client is
safe on several.
"""

import threading

from django.core.cache import caches
from django.utils.module_loading import import_string


def use_one_for_each_thread() -> None:
    """In this context and its copies. A `threading.local` is initialised anew, and keeps its state, in each thread."""
    for alias in caches:
        options = dict(caches.settings[alias])
        backend, location = import_string(options.pop("BACKEND")), options.pop("LOCATION", "")
        caches[alias] = type(backend.__name__, (backend, threading.local), {})(location, options)
