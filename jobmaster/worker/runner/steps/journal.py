"""What one stretch of a job knows of its steps, and the rules that hold for every kind of step."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from django.db import connections
from django.utils.asyncio import async_unsafe

from jobmaster.exceptions import InvalidPayload, InvalidStep, JobInterrupted, JobSuspended
from jobmaster.models import Step
from jobmaster.models.django_internals import is_in_own_atomic_block
from jobmaster.store.steps.records import Records, Stored
from jobmaster.telemetry.failures import labels
from jobmaster.telemetry.observers import logger
from jobmaster.values import bounds, payload, redaction, secret_args
from jobmaster.values.text import clean_name
from jobmaster.worker.runner.steps import shutdown

if TYPE_CHECKING:
    from jobmaster.worker.runner.attempt import Attempt

Kind = Step.Kind
_CALLS = {Kind.PLAIN, Kind.ATOMIC}
_NO_SPAN = nullcontext()
# The steps whose functions have called the code that is running.
_enclosing: ContextVar[tuple[str, ...]] = ContextVar("jobmaster_enclosing_steps", default=())
# Stands for the loops whose bodies that code is in. A task that runs beside a loop is not.
_loops: ContextVar[tuple[object, ...]] = ContextVar("jobmaster_enclosing_loops", default=())


class Journal:
    def __init__(self, attempt: "Attempt") -> None:
        job = attempt.job
        self.attempt = attempt
        self.records = Records(attempt.hold, self._may_wait, may_have_failed=job.attempt > 1)
        self.suspension: JobSuspended | None = None
        # The names of the steps whose functions are running.
        self._running: set[str] = set()
        # Of those, the ones in which the suspension has been raised.
        self._cut_short: set[str] = set()
        # For each iteration that is under way, what stores its cursor when the job stops.
        self.cursors: dict[str, Callable[[], None]] = {}
        # For each of those that has begun, what notes the names that its items take.
        self._loops: dict[object, Callable[[str], None]] = {}
        self.hand_over_at = 0.0 if attempt.hands_over_always else attempt.began_at + job.timeout / 2
        self._stored: dict[str, Stored] = {}
        self._used: set[str] = set()
        self._has_retries = not job.is_last_attempt
        self.is_read = self.has_progressed = False

    def _may_wait(self) -> bool:
        return not (self.attempt.stop or self.attempt.is_over)

    @async_unsafe("An async job must use astep(), asleep() and the other steps whose names begin with an a.")
    def prepare(self) -> None:
        """Before each step of sync code, and before async code writes."""
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block and is_in_own_atomic_block(connection):
                raise InvalidStep(
                    f"A step cannot run inside atomic() or an atomic=True job: the transaction on {connection.alias!r} "
                    "could undo what the step has recorded as done. Use context.atomic_step() for the transaction."
                )
        if not self.is_read:
            stored = self.records.persist(self.records.read)
            self._has_retries = self._has_retries or (self.attempt.job.attempt > 1 and self.records.has_retries())
            # Concurrent steps may each have come to read.
            self._stored, self.is_read = stored | self._stored, True

    def open(self, given: str, kind: Step.Kind) -> tuple[str, Stored | None]:
        """Take a name for this run. Returns it as it is stored, and what earlier runs have stored under it."""
        self.require_going_on()
        if self.attempt.is_over:
            raise InvalidStep(f"The step {given!r} came after its job had ended.")
        try:
            name = clean_name(given, bounds.NAME_LENGTH)
        except ValueError as error:
            raise InvalidStep(f"A step's name {error}.") from None
        if self.attempt.declared_secrets and kind != Kind.RECEIVE:
            name = redaction.scrub(name, self.attempt.declared_secrets)[: bounds.NAME_LENGTH]
        if name in self._used:
            raise InvalidStep(f"The step name {name!r} is used twice. In a loop, put the item's id in the name.")
        stored = self._stored.get(name)
        if stored and stored.kind != kind and {stored.kind, kind} != _CALLS:
            raise InvalidStep(f"{name!r} was stored by {stored.kind}(), so {kind}() needs another name.")
        if not stored and max(len(self._stored), len(self._used)) >= bounds.STEPS:
            raise InvalidStep(f"A job can have at most {bounds.STEPS:,} steps. Use context.iterate() for a long loop.")
        if not stored and self.has_progressed and self.should_hand_over(time.monotonic()):
            self.suspend(None)
        self.take([name])
        return name, stored

    def take(self, names: Iterable[str]) -> None:
        for name in names:
            self._used.add(name)
            for loop in _loops.get():
                if note := self._loops.get(loop):
                    note(name)

    def is_taken(self, name: str) -> bool:
        return name in self._used

    def enter_loop(self, note: Callable[[str], None]) -> object:
        """Call it in the context of the loop's body. Returns what `leave_loop` takes."""
        self._loops[loop := object()] = note
        _loops.set((*filter(self._loops.__contains__, _loops.get()), loop))
        return loop

    def leave_loop(self, loop: object) -> None:
        del self._loops[loop]

    def span(self, name: str, kind: Step.Kind) -> AbstractContextManager[object]:
        watch = self.attempt.watch
        return watch.step(name, kind.value, is_current=kind != Kind.ITERATE) if watch else _NO_SPAN

    @contextmanager
    def running(self, name: str, kind: Step.Kind) -> Iterator[None]:
        """Around a step's function and its record. If either raises, the job may try the step again."""
        self._running.add(name)
        outer = _enclosing.set((*_enclosing.get(), name))
        try:
            with self.span(name, kind):
                yield
        except BaseException:
            self._used.discard(name)
            raise
        finally:
            _enclosing.reset(outer)
            self._running.discard(name)

    def require_going_on(self) -> None:
        """A job that has swallowed its interruption may have skipped any part of its work."""
        if stop := self.attempt.stop or self.suspension:
            self._cut_short.update(_enclosing.get())
            raise stop

    def require_whole(self, name: str) -> None:
        """The same for a step whose function has returned. One that only ran beside a suspension is whole."""
        if self.attempt.stop or name in self._cut_short:
            self.require_going_on()

    def should_hand_over(self, now: float) -> bool:
        """Never beside a running step, which would be repeated."""
        return (now >= self.hand_over_at or shutdown.has_begun()) and self._has_retries and not self._running

    def suspend(self, name: str | None) -> NoReturn:
        """At the step of this name or, to hand over, at none."""
        self.suspension = self.suspension or JobSuspended(name)
        self._cut_short.update(_enclosing.get())
        raise self.suspension

    def encode(self, name: str, value: object, label: str = "value") -> Any:
        """It gives what `json_text` takes."""
        try:
            data = payload.to_json(value, label)
        except InvalidPayload as error:
            raise InvalidStep(f"The step {name!r} cannot be stored: its {error}") from None
        if secrets := self.attempt.declared_secrets:
            return payload.to_json(secret_args.sealed(payload.loads(payload.json_text(data)), secrets))
        return data

    def as_text(self, name: str, data: Any) -> str:
        try:
            payload.check_size(text := payload.json_text(data), self.records.hold.max_result_bytes, "its contents")
        except InvalidPayload as error:
            raise InvalidStep(f"The step {name!r} cannot be stored: {error}") from None
        return text

    def decode(self, name: str, text: str) -> Any:
        return None if text == "null" else self.unseal(name, payload.loads_stored(text))

    def unseal(self, name: str, value: Any) -> Any:
        if isinstance(sealed := value, payload.Encrypted):
            value = secret_args.decrypted(sealed)
            if redaction.scrubbed(value, self.attempt.declared_secrets or ()) == value:
                # Only the run that revealed its secret knew which part that is.
                self.attempt.hide(redaction.everything_in(value))
        self.attempt.learn(redaction.secrets_in({name: value}))
        return value

    def write(self, name: str, step: Stored, began_at: float) -> None:
        self.records.persist(self.records.write, name, step, time.monotonic() - began_at)
        self.note_progress(name, step)

    def note_progress(self, name: str, stored: Stored) -> None:
        """Once it is committed."""
        self._stored[name] = stored
        if not self.has_progressed:
            self.has_progressed = True
            self.records.note_refreshed()
            if self._has_retries and self.attempt.job.is_last_attempt:
                self.attempt.job = self.attempt.job._replace(is_last_attempt=False)

    def close(self) -> None:
        """The job has stopped. If a cursor cannot be stored now, some items are repeated, as after a crash."""
        for name, store in list(self.cursors.items()):
            try:
                store()
            except JobInterrupted:
                continue
            except Exception as error:
                job = self.attempt.job
                logger.warning(
                    "%s %s: the cursor of %r was not stored: %s", job.name, job.id, name, error, extra=labels(job)
                )
