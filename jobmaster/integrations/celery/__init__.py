"""Celery's tasks as jobs: a transport in place of the broker, Celery's own tracer in the runner, and a result backend.

A call goes through `transport`, `publishing` and `placement` into a job that carries its `messages.Message`. `running`
takes it from there, and `aborts` speaks for a task that could not.
"""

from celery.app.backends import BACKEND_ALIASES
from kombu.transport import TRANSPORT_ALIASES

# Here, so that both are known before any app's models or `ready()` can ask for them.
TRANSPORT_ALIASES["jobmaster"] = f"{__name__}.transport:Transport"
BACKEND_ALIASES["jobmaster"] = f"{__name__}.backend:ResultBackend"
