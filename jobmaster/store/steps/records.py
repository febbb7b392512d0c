"""One claim's reads and writes of its job's steps."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from jobmaster.exceptions import ClaimLost
from jobmaster.models import Job, Step
from jobmaster.store.db import clock
from jobmaster.store.db.dialects import steps as step_sql
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.jobs.fence import commit_once, fence
from jobmaster.values.attempts import Hold


class Stored(NamedTuple):
    kind: str
    # JSON text.
    value: str
    is_finished: bool = True
    timed_out: bool = False


class Records:
    def __init__(self, hold: Hold, *, may_have_failed: bool) -> None:
        self.hold, self.db, self.job_id = hold, hold.database, hold.job_id
        self._must_refresh_retries = may_have_failed

    def _own_row(self) -> QuerySet[Job]:
        return table(Job, self.db).filter(pk=self.job_id, claim=self.hold.token)

    def has_retries(self) -> bool:
        return self._own_row().filter(max_retries__gt=0).exists()

    def read(self) -> dict[str, Stored]:
        return {name: Stored(*rest) for name, *rest in step_sql.read(self.db, self.job_id)}

    def write(self, name: str, kind: str, value: str, took: float, *, is_finished: bool = True) -> None:
        """Store a step, or how far one has come."""
        if self._must_refresh_retries:
            with atomic(self.db):
                fence(self.hold)
                self._write(name, kind, value, took, is_finished)
        else:
            self._write(name, kind, value, took, is_finished)

    def _write(self, name: str, kind: str, value: str, took: float, is_finished: bool) -> None:
        if not step_sql.write(self.hold, (name, kind, value), took, is_finished=is_finished):
            raise ClaimLost
        self._refresh_retries()

    def _refresh_retries(self) -> None:
        if self._must_refresh_retries:
            self._own_row().update(retries_used=0)

    def write_with(self, name: str, work: Callable[[], str]) -> str:
        """Store an atomic step in the transaction in which `work` runs. That returns its value."""
        began_at = time.monotonic()

        def record(value: str) -> None:
            fence(self.hold)
            self._write(name, Step.Kind.ATOMIC.value, value, time.monotonic() - began_at, is_finished=True)

        # Under another's claim, the step may be another's too.
        return commit_once(self.hold, work, record, lambda: self._own_row().exists() and self._step(name).exists())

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
