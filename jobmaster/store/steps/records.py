"""One claim's reads and writes of its job's steps."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import NamedTuple, ParamSpec, TypeVar

from django.db.models import QuerySet

from jobmaster.exceptions import ClaimLost
from jobmaster.models import Step
from jobmaster.store.db import clock, outages
from jobmaster.store.db.dialects import steps as step_sql
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.jobs.fence import commit_once, fence, own_row
from jobmaster.values.attempts import Hold

Params = ParamSpec("Params")
Value = TypeVar("Value")


class Stored(NamedTuple):
    kind: str
    # JSON text.
    value: str
    is_finished: bool = True
    timed_out: bool = False


class Records:
    def __init__(self, hold: Hold, may_wait: Callable[[], bool], *, may_have_failed: bool) -> None:
        self.hold, self.db, self.job_id = hold, hold.database, hold.job_id
        self._may_wait = may_wait
        self._must_refresh_retries = may_have_failed

    def persist(self, action: Callable[Params, Value], /, *args: Params.args, **kwargs: Params.kwargs) -> Value:
        """Try until the database answers, or the job is stopped. `action` must be safe to repeat.

        Failing the attempt instead would run a step again whose work is done.
        """
        return outages.outlast(self.db, partial(action, *args, **kwargs), self._may_wait)

    def has_retries(self) -> bool:
        return own_row(self.hold).filter(max_retries__gt=0).exists()

    def read(self) -> dict[str, Stored]:
        return {name: Stored(*rest) for name, *rest in step_sql.read(self.db, self.job_id)}

    def write(self, name: str, step: Stored, took: float) -> None:
        """Store a step, or how far one has come."""
        if self._must_refresh_retries:
            with atomic(self.db):
                fence(self.hold)
                self._write(name, step, took)
        # It may be there already, if the reply to an earlier try was lost.
        elif not self._write(name, step, took) and not own_row(self.hold).exists():
            raise ClaimLost

    def _write(self, name: str, step: Stored, took: float) -> bool:
        self._refresh_retries()
        return step_sql.write(self.hold, (name, step.kind, step.value), took, is_finished=step.is_finished)

    def _refresh_retries(self) -> None:
        if self._must_refresh_retries:
            own_row(self.hold).update(retries_used=0)

    def write_with(self, name: str, work: Callable[[], str]) -> str:
        """Store an atomic step in the transaction in which `work` runs. That returns its value."""
        began_at = time.monotonic()

        def record(value: str) -> None:
            fence(self.hold)
            if not self._write(name, Stored(Step.Kind.ATOMIC, value), time.monotonic() - began_at):
                raise ClaimLost

        # Under another's claim, the step may be another's too.
        return commit_once(self.hold, work, record, lambda: own_row(self.hold).exists() and self._step(name).exists())

    def _step(self, name: str) -> QuerySet[Step]:
        return table(Step, self.db).filter(job_id=self.job_id, name=name)

    def note_refreshed(self) -> None:
        """Once a write has been committed."""
        self._must_refresh_retries = False

    @contextmanager
    def locked(self, name: str) -> Iterator[tuple[Step | None, datetime]]:
        """A transaction that holds the job's row. It gives the step as it is stored, and the time."""
        with atomic(self.db):
            fence(self.hold)
            yield self._step(name).first(), clock.now(self.db)

    def begin(self, name: str, kind: str, now: datetime, due_at: datetime | None = None) -> Step:
        """Like `finish`, call it in `locked`."""
        step = Step(job_id=self.job_id, name=name, kind=kind, started_at=now, due_at=due_at)
        return table(Step, self.db).bulk_create([step])[0]

    def finish(self, step: Step, now: datetime, **columns: object) -> None:
        table(Step, self.db).filter(pk=step.pk).update(finished_at=now, **columns)
        self._refresh_retries()
