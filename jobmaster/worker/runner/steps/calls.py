"""The steps that call a function."""

import inspect
import time
from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.db import DEFAULT_DB_ALIAS

from jobmaster.api import registry
from jobmaster.exceptions import InvalidStep
from jobmaster.models import Step
from jobmaster.store.steps.records import Stored
from jobmaster.worker.runner.steps.journal import Journal

Kind = Step.Kind


def _as_text(journal: Journal, name: str, value: object) -> str:
    journal.require_whole(name)
    if inspect.iscoroutine(value):
        value.close()
        raise InvalidStep(f"The step {name!r} was given an async function, which only astep() can run.")
    return "null" if value is None else journal.as_text(name, journal.encode(name, value))


def _write(journal: Journal, name: str, value: object, began_at: float) -> Stored:
    journal.write(name, stored := Stored(Kind.PLAIN, _as_text(journal, name, value)), began_at)
    return stored


def step(journal: Journal, given: str, call: Callable[[], Any]) -> Any:
    journal.prepare()
    name, stored = journal.open(given, Kind.PLAIN)
    if not stored:
        with journal.running(name, Kind.PLAIN):
            began_at = time.monotonic()
            stored = _write(journal, name, call(), began_at)
    return journal.decode(name, stored.value)


async def astep(journal: Journal, given: str, call: Callable[[], Any]) -> Any:
    def store(value: object) -> Stored:
        journal.prepare()
        return _write(journal, name, value, began_at)

    if not journal.is_read:
        await sync_to_async(journal.prepare)()
    name, stored = journal.open(given, Kind.PLAIN)
    if not stored:
        with journal.running(name, Kind.PLAIN):
            began_at = time.monotonic()
            value = call() if iscoroutinefunction(getattr(call, "func", call)) else await sync_to_async(call)()
            stored = await sync_to_async(store)(await value if inspect.isawaitable(value) else value)
    return journal.decode(name, stored.value)


def atomic_step(journal: Journal, given: str, call: Callable[[], Any]) -> Any:
    journal.prepare()
    name, stored = journal.open(given, Kind.ATOMIC)
    if not stored:
        _require_its_database(journal, name)
        with journal.running(name, Kind.ATOMIC):
            text = journal.records.write_with(name, lambda: _as_text(journal, name, call()))
            journal.note_progress(name, stored := Stored(Kind.ATOMIC, text))
    return journal.decode(name, stored.value)


def _require_its_database(journal: Journal, name: str) -> None:
    db, options = journal.records.db, registry.definitions[journal.attempt.job.name].spec.options
    if db != (wanted := options.get("step_database", DEFAULT_DB_ALIAS)):
        raise InvalidStep(
            f"The atomic step {name!r} would commit its writes to {wanted!r} apart from its record, because the job "
            f"is stored in {db!r}. If the step writes to {db!r}, say so with @job(step_database={db!r})."
        )
