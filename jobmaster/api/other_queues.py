"""Telling a module that only lacks another queue's library, and so is none of our concern, from a broken one."""

import functools
import logging
import traceback

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

logger = logging.getLogger("jobmaster")

_LIBRARIES = frozenset(
    "arq background_task billiard celery celery_once celery_singleton dbos django_celery_beat django_celery_results "  # noqa: SIM905
    "django_dramatiq django_huey django_q django_rq django_tasks django_tasks_db django_tasks_rq dramatiq huey kombu "
    "periodiq pgqueuer procrastinate rq rq_scheduler saq taskiq".split()
)


def backend_paths() -> dict[str, str]:
    """By alias."""
    return {alias: params["BACKEND"] for alias, params in getattr(settings, "TASKS", {}).items()}


def absent_library(error: BaseException | None) -> str | None:
    """The other queue's library whose absence is all that this error from an import is about."""
    if error is None or _struck_our_own_code(error):
        return None
    if isinstance(error, ModuleNotFoundError) and error.name:
        is_backend = any(path.startswith(f"{error.name}.") for path in backend_paths().values())
        is_ours = error.name.partition(".")[0] == "jobmaster"
        return error.name if error.name in _LIBRARIES or (is_backend and not is_ours) else None
    if isinstance(error, ImportError | ImproperlyConfigured):
        # An app may put it in its own words.
        return absent_library(error.__cause__ or error.__context__)
    return None


def _struck_our_own_code(error: BaseException) -> bool:
    """To pass over a module that imports jobmaster would leave its jobs waiting, and retire its schedules."""
    frames = (frame for frame, _line in traceback.walk_tb(error.__traceback__))
    modules = (frame for frame in frames if frame.f_code.co_name == "<module>")
    return any(
        name.partition(".")[0] == "jobmaster"
        for frame in modules
        if not frame.f_globals.get("__name__", "").startswith("jobmaster.")
        for name in frame.f_code.co_names
    )


@functools.cache
def warn_once(passed_over: str, library: str) -> None:
    logger.warning("Passing over %s, because %s is not installed.", passed_over, library)
