"""The job that speaks for a task that was cancelled, skipped, timed out or lost, so that nothing waits for it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from celery import states
from celery.app.task import Context
from celery.backends.base import DisabledBackend
from celery.exceptions import WorkerLostError
from kombu.exceptions import ContentDisallowed, DecodeError

from jobmaster.api.definitions import JobDefinition
from jobmaster.exceptions import CannotDecrypt, UnknownJob
from jobmaster.integrations.celery import discovery, entries, placement, reporting, requests
from jobmaster.integrations.celery.messages import Message, accepted_by
from jobmaster.models import Failure, Job
from jobmaster.store.cluster import lookup
from jobmaster.store.db.transactions import table
from jobmaster.values import cipher, secret_args
from jobmaster.values.attempts import Ending
from jobmaster.worker.runner.attribution import current_attempt


def _report_abort(job_id: UUID, name: str, reference: str | None) -> None:
    """Tell a Celery task's result and errbacks how its job has ended."""
    attempt = current_attempt()
    assert attempt
    own = table(Job, attempt.hold.database).filter(pk=attempt.job.id)
    try:
        job = lookup.get_job(job_id)
    except UnknownJob:
        job = Job(pk=job_id, name=name, reference=reference, **own.values("lane", "metadata", "envelope").get())
        _report(job, "deleted", has_arguments=False)
    else:
        if job.status == Job.Status.FAILED:
            _report(job, reporting.error_for(_last_ending(job), job.error, job.timeout.total_seconds()))
        elif job.is_finished and job.status != Job.Status.SUCCEEDED:
            # Otherwise somebody has retried it.
            _report(job, _reason(job))
    # The message is not to outlive its job.
    own.update(envelope=None)


def report_middleware(job_id: str, error: Exception | None) -> None:
    """Middleware has ended the job, with this error or with none."""
    with suppress(UnknownJob):
        _report(lookup.get_job(job_id), error or "skipped by middleware")


def _report(job: Job, cause: Exception | str, *, has_arguments: bool = True) -> None:
    """The cause is an error, or the reason of a revocation."""
    if entries.has_handed_over(job.pk):
        return
    definition = discovery.find(job.name)
    app, task = discovery.app_of(definition), definition and definition.task
    request = _request_of(job, app, has_arguments)
    if definition and (attempt := current_attempt()):
        attempt.hide(secret_args.secrets_of(definition.spec, request["args"], request["kwargs"], job.metadata))
    backend = (task or app).backend
    if not isinstance(backend, DisabledBackend) and _has_succeeded(backend, request["id"]):
        return
    if isinstance(cause, str):
        reporting.report_revoked(app, task, request, cause, call_errbacks=not entries.is_revoked(request["id"]))
    elif not (isinstance(cause, WorkerLostError) and _retry_if_asked(task, request)):
        reporting.report_failure(app, task, request, cause)


def _request_of(job: Job, app: Any, has_arguments: bool) -> requests.Request:
    args, kwargs, message = [], {}, None
    with _unless_unreadable():
        message = None if job.envelope is None else Message.from_envelope(job.envelope)
    is_readable = False
    with _unless_unreadable():
        (args, kwargs), is_readable = secret_args.decrypted([job.args, job.kwargs]), True
    if message is None:
        # Of a message that cannot be read, only the id is known.
        task_id = (job.envelope and job.reference) or str(job.pk)
        return requests.of_plain_job(task_id, job.name, job.lane, (args, kwargs), job.metadata)
    message.is_opaque |= not (has_arguments and is_readable)
    with suppress(ContentDisallowed, DecodeError):
        return requests.of_message(message, accepted_by(app), (args, kwargs))
    return requests.of_headers(message)


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    """A key that is missing may yet come, so that is waited for as long as there are retries."""
    try:
        yield
    except CannotDecrypt as error:
        attempt = current_attempt()
        if not (isinstance(error, cipher.Damaged) or (attempt and attempt.job.is_last_attempt)):
            raise


def _has_succeeded(backend: Any, task_id: str) -> bool:
    """Its process may have died just after it stored its result."""
    return bool(backend.get_task_meta(task_id, cache=False)["status"] == states.SUCCESS)


def _last_ending(job: Job) -> str:
    failures = table(Failure, str(job._state.db)).filter(job_id=job.pk, attempt=job.attempts)
    return failures.values_list("kind", flat=True).first() or Ending.LOST


def _reason(job: Job) -> str:
    if job.status == Job.Status.SKIPPED:
        return "expired" if job.expires_at else job.error
    return "terminated" if job.attempts and _last_ending(job) != Ending.SNOOZED else "revoked"


def _retry_if_asked(task: Any, given: requests.Request) -> bool:
    """`retry_on_worker_lost` came with Celery 5.7."""
    request = Context(given)
    if not getattr(task, "retry_on_worker_lost", False):
        return False
    if task.max_retries is not None and request.retries >= task.max_retries:
        return False
    task.signature_from_request(request, countdown=task.default_retry_delay, retries=request.retries + 1).apply_async()
    return True


report_abort = JobDefinition[..., ..., None](_report_abort, name=placement.REPORT_ABORT)
report_abort.opens_envelopes = True
