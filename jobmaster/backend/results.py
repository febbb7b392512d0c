"""A job as Django's `TaskResult`."""

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

from jobmaster.backend import errors
from jobmaster.backend.framework import AnyResult, AnyTask, TaskResult, TaskResultStatus, task_backends
from jobmaster.backend.job_options import METADATA_KEY
from jobmaster.values.attempts import Ending

if TYPE_CHECKING:
    from jobmaster.models import Job

Frozen = TypeVar("Frozen")

_LATEST_FAILURES = 100
# The others are READY.
_STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    "failed": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
    "skipped": TaskResultStatus.FAILED,
}


def amend(frozen: Frozen, **fields: Any) -> Frozen:
    """As Django's own backends change a result."""
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)
    return frozen


def task_as_enqueued(declared: AnyTask, job: "Job") -> AnyTask:
    """Not through `using()`, which validates: a queue or an alias may have left the settings since."""
    stored = job.metadata.get(METADATA_KEY, {})
    fields = {field.name: getattr(declared, field.name) for field in dataclasses.fields(declared)}
    fields |= {name: stored[name] for name in ("priority", "run_after") if name in stored}
    if stored.get("backend") in task_backends.settings:
        fields["backend"] = stored["backend"]
    return amend(object.__new__(type(declared)), **fields | {"queue_name": job.lane})


def result_of(task: AnyTask, job: "Job") -> AnyResult:
    status = _STATUSES.get(job.status, TaskResultStatus.READY)
    failures = list(job.failures.order_by("-id")[:_LATEST_FAILURES])[::-1] if _may_have_failed(job) else []
    found = [errors.error_of(failure) for failure in failures if failure.kind != Ending.SNOOZED]
    is_explained = found and (job.status == "failed" or failures[-1].kind == Ending.CANCELLED)
    if status == TaskResultStatus.FAILED and not is_explained:
        found.append(errors.stopped(job.error))
    workers = {job.attempts: job.worker_id} | {failure.attempt: failure.worker_id for failure in failures}
    result: AnyResult = TaskResult(
        task=task,
        id=str(job.pk),
        status=status,
        enqueued_at=job.created_at,
        started_at=failures[0].started_at if failures else job.started_at,
        last_attempted_at=job.started_at,
        finished_at=job.finished_at,
        args=[],
        kwargs={},
        backend=task.backend,
        errors=found,
        worker_ids=[str(workers.get(attempt) or "") for attempt in range(1, job.attempts + 1)],
    )
    # Past the constructor, which would refuse the dates that a schedule or a call by name can pass.
    return amend(result, args=job.args, kwargs=job.kwargs, _return_value=job.result)


def _may_have_failed(job: "Job") -> bool:
    return job.attempts > (1 if job.status in ("running", "succeeded") else 0)
