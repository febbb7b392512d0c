"""One attempt at a task. Celery's own tracer runs it, and what that says becomes the job's outcome."""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any, NoReturn

from celery import signals, states
from celery.app import trace
from celery.app.task import Context
from celery.exceptions import WorkerLostError
from celery.result import denied_join_result

from jobmaster.api import registry
from jobmaster.exceptions import ExpectedFailure, Fail, Resubmit, Retry, Snooze
from jobmaster.integrations.celery import celery_internals, entries, readable, reporting, requests
from jobmaster.integrations.celery.holding import Run, begun_runs, current_run, hold_replacements
from jobmaster.integrations.celery.messages import Accepted, Message, accepted_by
from jobmaster.integrations.celery.soft_limits import soft_limit
from jobmaster.models import Failure, Job
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import table
from jobmaster.values import payload, secret_args
from jobmaster.values.attempts import Ending
from jobmaster.worker.runner.attempt import Attempt
from jobmaster.worker.runner.attribution import current_attempt

_REJECTED = "The task rejected its message."
# False under `drain()`, where a test may patch a task between two runs, and no time limit holds.
is_in_worker = False


class TaskRunner:
    def __init__(self, task: Any) -> None:
        self._task = task
        self._tracer: Callable[..., Any] | None = None
        self._accept: Accepted = None

    def run(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        app, before = self._task.app, celery_internals.current_app()
        if app is before:
            return self._run(args, kwargs)
        app.set_current()
        try:
            return self._run(args, kwargs)
        finally:
            # The current app sends the shared tasks of whatever runs next.
            before.set_current()

    def _run(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        attempt, task = current_attempt(), self._task
        if attempt is None:
            raise RuntimeError(f"{task.name} is not running as a job; call the task itself.")
        run = self._begin(attempt, (args, kwargs))
        request = run.request
        current_run.set(run)
        if (begun := begun_runs.get()) is not None:
            begun.append(run)
        if attempt.job.attempt > 1 or (attempt.job.is_watched and task.acks_late):
            if entries.has_handed_over(run.job_id):
                return None
            self._check_repeat(attempt, run)
        if signals.task_received.receivers:
            signals.task_received.send(None, request=Context(request, name=task.name))
        value, info, *_ = self._trace(request)
        if run.held:
            run.hand_over()
        if run.retry:
            run.retry.reason = str(info.retval) if info and info.state == states.RETRY else "Retry"
            raise run.retry
        if info is None:
            return None if reporting.ignores_result(task, request) else readable.copy_of(value)
        if info.state != states.IGNORED:
            self._raise(run, info.state, info.retval)
        return None

    def _begin(self, attempt: Attempt, stored: readable.Call) -> Run:
        job, is_opaque = attempt.job, False
        spec, envelope = registry.definitions[job.name].spec, job.envelope
        if envelope == "":
            envelope = table(Job, attempt.hold.database).values_list("envelope", flat=True).get(pk=job.id)
        if envelope is None:
            request = requests.of_plain_job(job.id, spec.name, job.lane, stored, payload.loads(job.metadata))
        else:
            if self._accept is None or not is_in_worker:
                # Celery's settings are slow to read.
                self._accept = accepted_by(self._task.app)
            message = Message.from_envelope(envelope)
            request, is_opaque = requests.of_message(message, self._accept, stored), message.is_opaque
            if message.content_type != "application/json" or (request["args"], request["kwargs"]) != stored:
                # The job's copy may lack some of them.
                attempt.hide(secret_args.secrets_of(spec, list(request["args"]), request["kwargs"], {}))
        secrets = secret_args.declared_secrets(spec, request["args"], request["kwargs"]) if spec.secret_args else set()
        return Run(job.id, self._task.name, request, is_opaque, secrets)

    def _check_repeat(self, attempt: Attempt, run: Run) -> None:
        """The job's retries do not tell a crash from a vanished worker, and `expires` holds only for a first start."""
        job, task, db, request = attempt.job, self._task, attempt.hold.database, run.request
        last = table(Failure, db).filter(job_id=job.id, attempt=job.attempt - 1).first()
        if last is None:
            # A short job may have run on a worker that vanished before it could say so.
            request["delivery_info"]["redelivered"] = table(Job, db).filter(pk=job.id, recovered=True).exists()
            return
        request["delivery_info"]["redelivered"] = last.kind != Ending.SNOOZED or last.error == _REJECTED
        # An operator's retry() sets the count back.
        is_automatic = table(Job, db).filter(pk=job.id, retries_used__gt=0).exists
        if entries.is_revoked(run.task_id) and (last.kind in (Ending.SNOOZED, Ending.INTERRUPTED) or is_automatic()):
            # Its job was running, so the revocation could not cancel it.
            reporting.report_revoked(task.app, task, request, "revoked", call_errbacks=False)
            raise ExpectedFailure("Revoked before it could run again.")
        if last.kind == Ending.SNOOZED:
            expires = Message(request, {}, {}, "", "", "").moment("expires", task.app)
            if expires and expires < datetime.now(UTC) + clock.ahead():
                reporting.report_revoked(task.app, task, request, "expired", call_errbacks=True)
                raise ExpectedFailure("Expired before its retry.")
        elif not self._may_follow(last.kind) and is_automatic():
            error = reporting.error_for(last.kind, last.error, job.timeout)
            reporting.report_failure(task.app, task, request, error)
            run.reported = error
            raise error

    def _may_follow(self, ending: str) -> bool:
        task = self._task
        if "max_retries" in (getattr(task, "jobmaster", None) or ()) or not task.acks_late:
            return True
        if ending == Ending.TIMEOUT:
            return not getattr(task, "acks_on_timeout", task.acks_on_failure_or_timeout)
        return ending not in (Ending.CRASHED, Ending.ERROR) or bool(task.reject_on_worker_lost)

    def _trace(self, request: requests.Request) -> Any:
        task = self._task
        call = request["id"], request["args"], request["kwargs"], request
        if not is_in_worker:
            with denied_join_result():
                return self._build_tracer()(*call)
        if self._tracer is None:
            self._tracer = self._build_tracer()
            self._soft_limit = task.soft_time_limit or task.app.conf.task_soft_time_limit
        seconds = (request.get("timelimit") or (None, None))[1] or self._soft_limit
        with (
            soft_limit(seconds) if seconds and threading.current_thread() is threading.main_thread() else nullcontext()
        ):
            return self._tracer(*call)

    def _build_tracer(self) -> Callable[..., Any]:
        task = self._task
        celery_internals.keep_requests_through_calls()
        hold_replacements(task)
        # Through the module, where Sentry's integration replaces it.
        tracer: Callable[..., Any] = trace.build_tracer(task.name, task, hostname=requests.hostname(), app=task.app)
        return tracer

    def _raise(self, run: Run, state: str, error: Any) -> NoReturn:
        task = self._task
        if state == states.RETRY:
            raise WorkerLostError("The task raised Retry, but did not call retry().") from error
        if state == states.REJECTED:
            if error.requeue and task.acks_late:
                raise Resubmit(1, {}, _REJECTED)
            reporting.report_failure(task.app, task, run.request, error)
        run.reported = error
        if state == states.REJECTED or isinstance(error, tuple(task.throws or ())):
            raise ExpectedFailure(repr(error)) from error
        if isinstance(error, Snooze | Retry):
            raise Fail(f"A Celery task cannot raise jobmaster.{type(error).__name__}; use its retry().") from error
        raise error


def _is_news(record: logging.LogRecord) -> bool:
    """The worker reports its own jobs. The tracer would report a failure again, and a success with its value."""
    run = current_run.get()
    is_own = run and isinstance(record.args, dict) and str(record.args.get("id")) == run.task_id
    return not is_own


trace.logger.addFilter(_is_news)
