"""Celery's queues, priorities and limits as the options of a job. All that these functions return is clean."""

import math
from typing import Any

from celery.utils.time import rate as per_second

from jobmaster.values.options import NEVER, Options, clean_job_options
from jobmaster.values.priority import Priority

# The job that speaks for a task that could not.
REPORT_ABORT = "jobmaster.celery.report_abort"
# Celery would deliver it again without end, even if it kills each worker that takes it.
_REDELIVERIES = 10
_REDIS_PRIORITIES = 9

# No time limit, and no repeat.
AS_UNDER_CELERY: Options = {"timeout": NEVER, "max_retries": 0, "on_abort": REPORT_ABORT}


def of_task(task: Any) -> Options:
    app = task.app
    options = {"timeout": task.time_limit or app.conf.task_time_limit or None}
    if task.acks_late:
        options |= {"max_retries": _REDELIVERIES, "retry_delay": 1}
    if not app.conf.worker_disable_rate_limits:
        options["rate_limit"] = _evenly(per_second(task.rate_limit))
    return AS_UNDER_CELERY | clean_job_options(options) | of_call(app, task.name, {})


def _evenly(rate: float) -> str | None:
    """Celery spreads the starts over the period, where "600/m" of ours would let all begin at once."""
    count = max(1, math.floor(rate))
    return f"{count}/{count / rate:.6f}s" if rate else None


def of_call(app: Any, name: str, given: dict[str, Any]) -> Options:
    """Where `apply_async(**given)` would put it. For a job that has no message, such as a schedule's."""
    task = app.tasks.get(name)
    own = {key: value for key in ("queue", "priority") if (value := getattr(task, key, None)) is not None}
    try:
        routed = app.amqp.router.route(own | given, name, (), {}, task)
    except Exception:
        # A router of the project's may need real arguments.
        routed = own | given
    queue = routed.get("queue") or app.conf.task_default_queue
    return of_delivery(app, getattr(queue, "name", queue), routed.get("priority"), given.get("time_limit"))


def of_delivery(app: Any, queue: str, priority: int | None, time_limit: float | None) -> Options:
    level = priority_level(app, priority, queue)
    return clean_job_options({"lane": queue, "priority": level, "timeout": time_limit or None})


def priority_level(app: Any, number: int | None, queue: str | None = None) -> Priority:
    """Low numbers come first, as on Redis, unless the queue has the maximum that RabbitMQ needs for priorities."""
    if number is None:
        return Priority.MEDIUM
    declared = app.amqp.queues.get(queue or app.conf.task_default_queue)
    maximum = declared and (declared.max_priority or (declared.queue_arguments or {}).get("x-max-priority"))
    maximum = maximum or app.conf.task_queue_max_priority
    above_default = int(number) - int(app.conf.task_default_priority or 0)
    urgency = above_default / maximum if maximum else -above_default / _REDIS_PRIORITIES
    if abs(urgency) > 1 / 3:
        return Priority.CRITICAL if urgency > 0 else Priority.VERY_LOW
    return Priority.MEDIUM if not urgency else Priority.HIGH if urgency > 0 else Priority.LOW
