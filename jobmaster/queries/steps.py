"""A job's steps, the signals that it has yet to take, and what it waits for. Names are public, and values payload."""

from typing import Any, NotRequired, TypedDict

from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from jobmaster.models import Job, Signal, Step
from jobmaster.queries.payloads import Masking
from jobmaster.queries.reading import iso
from jobmaster.queries.records import Moment, Payload, Public, Word
from jobmaster.store.db.transactions import table
from jobmaster.values import payload, redaction

MOST_SHOWN = 100
_LONGEST_VALUE = 2000
For = Job.SuspendedFor


class ShownStep(TypedDict):
    name: Public[str]
    kind: Public[Word]
    # "done", "timed_out" or "unfinished".
    state: Public[Word]
    started_at: Public[Moment]
    due_at: Public[Moment | None]
    finished_at: Public[Moment | None]
    run_seconds: Public[float | None]
    items_done: Public[int | None]
    # An iteration's is its state. A long one is cut, and is text then.
    result: NotRequired[Payload[Any]]


class KeptSignal(TypedDict):
    name: Public[str]
    sent_at: Public[Moment]
    value: NotRequired[Payload[Any]]


class Steps(TypedDict, total=False):
    steps: Public[list[ShownStep]]
    # Whether there are earlier ones.
    more_steps: Public[bool]
    signals: Public[list[KeptSignal]]
    # The name of the signal that would wake it.
    awaited_signal: Public[str | None]


def awaited_signal(job: Job) -> str | None:
    return job.suspended_step if job.status in Job.WAITING and job.suspended_for == For.SIGNAL else None


def waits_for(job: Job) -> str | None:
    """Completes "It waits for ..."."""
    name = {"name": job.suspended_step}
    if job.blocked_on == Job.BlockedOn.JOBS:
        return _("the jobs that it joins at “%(name)s”") % name
    if job.blocked_on and job.blocked_on != Job.BlockedOn.SIGNAL:
        return str(job.get_blocked_on_display())
    if job.status not in Job.WAITING or not job.suspended_for:
        return None
    if job.suspended_for == For.WORKER or (job.status == Job.Status.QUEUED and job.run_after <= timezone.now()):
        return str(For.WORKER.label)
    if job.suspended_for == For.SIGNAL:
        return _("the signal “%(name)s”") % name
    return _("the end of its sleep “%(name)s”") % name


def of(db: str, job: Job, masking: Masking | None) -> Steps:
    """It teaches `masking` the secrets in them, so call it before the job's other payloads are masked."""
    own = table(Step, db).filter(job_id=job.pk)
    # Through the ids, since a job may have thousands of large values.
    ids = sorted(own.order_by().values_list("pk", flat=True))
    steps = list(table(Step, db).filter(pk__in=ids[-MOST_SHOWN:]).order_by("pk"))
    taken = own.filter(kind=Step.Kind.RECEIVE, finished_at__isnull=False).values("name")
    signals = list(table(Signal, db).filter(job_id=job.pk).exclude(name__in=taken).order_by("name")[:MOST_SHOWN])
    shown, kept = [_step(step) for step in steps], [KeptSignal(name=s.name, sent_at=iso(s.sent_at)) for s in signals]
    if masking:
        results, values = [_result(step) for step in steps], [payload.loads(signal.value) for signal in signals]
        for one, value in zip([*shown, *kept], [*results, *values], strict=True):
            masking.secrets |= set(redaction.secrets_in({one["name"]: value}))
        for step, result in zip(shown, results, strict=True):
            step["result"] = _masked(masking, step["name"], result)
        for signal, value in zip(kept, values, strict=True):
            signal["value"] = _masked(masking, signal["name"], value)
    return {"steps": shown, "more_steps": len(ids) > MOST_SHOWN, "signals": kept, "awaited_signal": awaited_signal(job)}


def _step(step: Step) -> ShownStep:
    return {
        "name": step.name,
        "kind": step.kind,
        "state": "timed_out" if step.timed_out else "done" if step.finished_at else "unfinished",
        "started_at": iso(step.started_at),
        "due_at": iso(step.due_at),
        "finished_at": iso(step.finished_at),
        "run_seconds": (step.finished_at - step.started_at).total_seconds() if step.finished_at else None,
        "items_done": step.result["done"] if step.kind == Step.Kind.ITERATE else None,
    }


def _result(step: Step) -> Any:
    return step.result.get("state") if step.kind == Step.Kind.ITERATE else step.result


def _masked(masking: Masking, name: str, value: Any) -> Any:
    """All of it, if the name itself looks secret."""
    if value is None:
        return None
    (shown,) = masking.value({name: value}).values()
    text = payload.json_text(shown)
    return shown if len(text) <= _LONGEST_VALUE else Truncator(text).chars(_LONGEST_VALUE)


def in_words(step: ShownStep) -> str:
    """A newer agent may have a kind that is not known here."""
    sentences = {
        ("atomic_step", "done"): _("Atomic step “%(name)s”"),
        ("sleep", "done"): _("Ended the sleep “%(name)s”"),
        ("sleep", "unfinished"): _("Began the sleep “%(name)s”"),
        ("receive", "done"): _("Received the signal “%(name)s”"),
        ("receive", "timed_out"): _("Gave up on the signal “%(name)s”"),
        ("receive", "unfinished"): _("Began to wait for the signal “%(name)s”"),
        ("join", "done"): _("Joined “%(name)s”"),
        ("join", "unfinished"): _("Began to wait for the jobs of “%(name)s”"),
        ("iterate", "done"): _("Went through “%(name)s”, %(items_done)s in all"),
        ("iterate", "unfinished"): _("Began to go through “%(name)s”, %(items_done)s so far"),
    }
    return sentences.get((step["kind"], step["state"]), _("Step “%(name)s”")) % step
