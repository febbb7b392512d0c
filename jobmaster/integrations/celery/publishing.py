"""From a task's message to its job."""

from collections.abc import Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from typing import Any

from celery import signals
from celery.utils.saferepr import saferepr
from django.db import transaction
from kombu.exceptions import ContentDisallowed

from jobmaster.exceptions import InvalidOption, InvalidPayload, Resubmit
from jobmaster.integrations.celery import control, discovery, entries, placement, readable
from jobmaster.integrations.celery.backend import ResultBackend
from jobmaster.integrations.celery.blocking import off_the_loop
from jobmaster.integrations.celery.definitions import TaskSpec
from jobmaster.integrations.celery.holding import current_run, now_or_after_replacing
from jobmaster.integrations.celery.messages import Body, Message, accepted_by
from jobmaster.integrations.celery.waiting import note_uncommitted
from jobmaster.store.cluster import catalog, clusters
from jobmaster.store.db import clock
from jobmaster.store.jobs.enqueue import enqueue_one
from jobmaster.store.jobs.recipes import Recipe
from jobmaster.values import bounds, redaction
from jobmaster.values.options import Options, clean_call_options, merge
from jobmaster.values.secret_names import looks_secret
from jobmaster.values.spec import ANY_ARGUMENTS, JobSpec
from jobmaster.values.text import clean_name

_ABSORBING = ("unique_key", "idempotency_key")
# The id of the message on its way, if its caller has given `argsrepr` or `kwargsrepr` to keep arguments from view.
_discreet: ContextVar[str | None] = ContextVar("jobmaster_celery_discreet", default=None)


@signals.before_task_publish.connect  # type: ignore[untyped-decorator]
def _note_discretion(sender: str, body: Any, headers: dict[str, Any], **kwargs: Any) -> None:
    """Only here are the arguments still what Celery has described."""
    if isinstance(body, tuple):
        app = discovery.app_of(discovery.find(sender))
        depth, amqp = app.conf.get("task_repr_maxlevels", 3), app.amqp
        described = (body[0], "argsrepr", amqp.argsrepr_maxsize), (body[1], "kwargsrepr", amqp.kwargsrepr_maxsize)
        is_discreet = any(
            value and headers.get(name) != saferepr(value, size, depth) for value, name, size in described
        )
        _discreet.set(str(headers.get("id")) if is_discreet else None)


def publish(message: Message, queue: str) -> None:
    off_the_loop(partial(_publish, message, queue))


def _publish(message: Message, queue: str) -> None:
    run = current_run.get()
    is_own = run and not run.is_replacing and (message.task_id, message.name) == (run.task_id, run.name)
    message.is_opaque = _discreet.get() == message.task_id or bool(run and is_own and run.is_opaque)
    call = _Call(message, queue)
    if run and message.task_id in run.next_step_ids and _stores_results_here(run.name):
        run.has_sent_next_step = True
        run.held.append(call.enqueue)
    elif not (run and is_own and (message.headers.get("retries") or 0) > (run.request.get("retries") or 0)):
        now_or_after_replacing(call.enqueue)
    elif run.retry or entries.is_revoked(message.task_id):
        run.held.append(call.enqueue)
    else:
        run.retry = call.as_retry(run.request)


def _stores_results_here(name: str) -> bool:
    definition = discovery.find(name)
    return isinstance((definition.task if definition else discovery.app_of(None)).backend, ResultBackend)


class _Call:
    def __init__(self, message: Message, queue: str) -> None:
        self._message = message
        definition = discovery.find(message.name)
        known = definition.spec if definition else catalog.lookup(message.name)
        self._definition = definition = definition or discovery.find(message.name)
        self._app = app = discovery.app_of(definition)
        try:
            name = clean_name(message.name, bounds.NAME_LENGTH)
            reference = clean_name(message.task_id, bounds.KEY_LENGTH)
        except ValueError as error:
            raise InvalidOption(f"A task's name or id {error}.") from None
        try:
            body: Body | None = message.decode(accepted_by(app))
        except ContentDisallowed:
            body = None
        eta = message.moment("eta", app)
        given = {"run_after": eta and eta + clock.ahead()} | dict(message.properties.pop("jobmaster", None) or {})
        self._options: Options = clean_call_options(given) | {"reference": reference}
        if known and "on_abort" not in known.options:
            self._spec, self._arguments = known, _for_a_plain_job(message, body)
            return
        options = known.options if known else placement.AS_UNDER_CELERY
        time_limit = _terms(message.delivery, message.headers)["timeout"]
        options = options | placement.of_delivery(app, queue, message.delivery["priority"], time_limit)
        options |= definition.own_options if definition else {}
        if expires := message.moment("expires", app):
            self._options = clean_call_options({"expires": expires + clock.ahead()}) | self._options
        if message.headers.get("group") or message.headers.get("retries") or (body and any(body[2].values())):
            # What follows it in a canvas would never run, if another job took its place.
            options, self._options = _without_absorbing(options), _without_absorbing(self._options)
        self._spec = TaskSpec(known.name if known else name, options, known.signature if known else ANY_ARGUMENTS)
        self._fill_envelope(body or ((), {}, {}), is_readable=body is not None)

    def _fill_envelope(self, body: Body, *, is_readable: bool) -> None:
        message, (args, kwargs, canvas) = self._message, body
        # Celery's own tasks, such as those of `chunks()`, have other tasks' calls for arguments.
        carried = _specs_in([args, kwargs]) if message.name.startswith("celery.") else []
        has_secrets = any(spec.secret_args or any(map(looks_secret, spec.signature.parameters)) for spec in carried)
        message.is_opaque = message.is_opaque or has_secrets or not is_readable
        if message.is_opaque:
            mask = readable.StandIn(redaction.MASK)
            args, kwargs = [mask] * len(args), dict.fromkeys(kwargs, mask)
            self._arguments = args, kwargs
        else:
            self._arguments = readable.copy_of_call(args, kwargs)
        is_secret = any(spec.secret_args for spec in (self._spec, *carried, *_specs_in(canvas)))
        self._options["envelope"] = message.to_envelope(encrypted=is_secret)

    def enqueue(self) -> None:
        task_id, run = self._message.task_id, current_run.get()
        db = clusters.get(merge(self._spec.options, self._options).get("cluster")).database
        if entries.is_revoked(task_id):
            spec = TaskSpec(self._spec.name, _without_absorbing(self._spec.options), self._spec.signature)
            with transaction.atomic(using=db):
                enqueue_one(spec, _without_absorbing(self._options), *self._arguments).cancel()
            return
        # It would otherwise be written after the results' commit, and a crash between the two would lose it unseen.
        goes_first = run and run.is_handing_over and db != entries.database()
        with transaction.atomic(using=db) if goes_first else nullcontext():
            job = enqueue_one(self._spec, self._options, *self._arguments)
        note_uncommitted()
        if run and (task_id in run.next_step_ids or run.request.get("chord")):
            # Its id has long been known, and a revocation that came just now has not seen this job.
            transaction.on_commit(lambda: control.repeat_revocation(task_id), using=db, robust=True)
        if (its_id := job.reference or str(job.pk)) != task_id:
            backend = (self._definition.task if self._definition else self._app).backend
            if isinstance(backend, ResultBackend):
                backend.share_result(task_id, its_id)

    def as_retry(self, request: dict[str, Any]) -> Resubmit:
        """The job that is running takes this message in place of its own. What a retry does not change stays."""
        message, options = self._message, merge(self._spec.options, self._options)
        recipe = Recipe(self._spec, options, clusters.get(options.get("cluster")))
        row = recipe.shared | recipe.row(0, *self._arguments) | {"timeout": options["timeout"]}
        before, after = _terms(request["delivery_info"], request), _terms(message.delivery, message.headers)
        changed = ["args", "kwargs", "call_form", "envelope", "reference"]
        changed += [name for name in after if after[name] != before[name]]
        eta = message.moment("eta", self._app)
        delay = max(0.0, (eta - datetime.now(UTC)).total_seconds()) if eta else 0.0
        return Resubmit(delay, {name: row[name] for name in changed}, "")


def _terms(delivery: dict[str, Any], headers: dict[str, Any]) -> dict[str, Any]:
    """What Celery says, by the column that it decides."""
    time_limit = (headers.get("timelimit") or [None])[0]
    return {"lane": delivery["routing_key"], "priority": delivery["priority"] or 0, "timeout": time_limit}


def _without_absorbing(options: Options) -> Options:
    return {name: value for name, value in options.items() if name not in _ABSORBING}


def _for_a_plain_job(message: Message, body: Body | None) -> readable.Call:
    """As when a task has become a job, and somebody still sends it by name."""
    if body is None or any(body[2].values()):
        raise InvalidPayload(f"{message.name} is a job and not a task, so it takes no canvas, link or refused content.")
    return list(body[0]), body[1]


def _specs_in(value: Any) -> list[JobSpec]:
    definitions = map(discovery.find, set(_task_names(value)))
    return [definition.spec for definition in definitions if definition]


def _task_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(name := value.get("task"), str):
        yield name
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _task_names(item)
