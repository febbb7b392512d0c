"""The steps that suspend their job until their wait is over."""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

from jobmaster.exceptions import InvalidStep, ReceiveTimeout
from jobmaster.models import Job, Step
from jobmaster.store.steps import waits
from jobmaster.store.steps.records import Stored
from jobmaster.values import bounds
from jobmaster.values.durations import Duration, InvalidDuration, parse_duration
from jobmaster.values.options import clean_moment
from jobmaster.worker.runner.steps.journal import Journal

Kind = Step.Kind


def _when(name: str, given: Duration | datetime) -> waits.When:
    if isinstance(given, datetime):
        try:
            return clean_moment(given)
        except ValueError as error:
            raise InvalidStep(f"The end of the wait {name!r} {error}.") from None
    try:
        # One that was worked out from a moment that has passed is over at once.
        return parse_duration(given, signed=True)
    except InvalidDuration as error:
        raise InvalidStep(f"The step {name!r} cannot wait: {error}") from None


def sleep(journal: Journal, given: str, duration: Duration | datetime) -> None:
    journal.prepare()
    name, stored = journal.open(given, Kind.SLEEP)
    if not (stored and stored.is_finished):
        with journal.span(name, Kind.SLEEP):
            is_over = journal.records.persist(waits.sleep, journal.records, name, _when(name, duration))
        if not is_over:
            journal.suspend(name)
        journal.note_progress(name, Stored(Kind.SLEEP, "null"))


def receive(journal: Journal, given: str, timeout: Duration | datetime | None) -> object:
    journal.prepare()
    name, stored = journal.open(given, Kind.RECEIVE)
    if not (stored and stored.is_finished):
        with journal.span(name, Kind.RECEIVE):
            until = None if timeout is None else _when(name, timeout)
            stored = journal.records.persist(waits.receive, journal.records, name, until)
        if not stored:
            journal.suspend(name)
        journal.note_progress(name, stored)
    if stored.timed_out:
        raise ReceiveTimeout(f"The signal {name!r} did not come in time.")
    return journal.decode(name, stored.value)


def join(journal: Journal, given: str, jobs: Iterable[Job | UUID | str]) -> list[Job]:
    journal.prepare()
    name, stored = journal.open(given, Kind.JOIN)
    with journal.span(name, Kind.JOIN):
        finished = journal.records.persist(waits.join, journal.records, name, _ids(journal, name, jobs))
    if finished is None:
        journal.suspend(name)
    if not (stored and stored.is_finished):
        journal.note_progress(name, Stored(Kind.JOIN, "null"))
    return finished


def _ids(journal: Journal, name: str, jobs: Iterable[Job | UUID | str]) -> list[UUID]:
    if isinstance(jobs, str) or not isinstance(jobs, Iterable):
        raise InvalidStep(f"The step {name!r} needs a list of jobs or of their ids, not one {type(jobs).__name__}.")
    ids, own = [], UUID(journal.attempt.job.id)
    for one in jobs:
        try:
            # A result of django.tasks has its job's id too.
            ids.append(UUID(str(getattr(one, "id", one)).strip()))
        except ValueError:
            raise InvalidStep(f"The step {name!r} was given {one!r:.60}, which is neither a job nor its id.") from None
        if ids[-1] == own:
            raise InvalidStep(f"The step {name!r} would wait for its own job, which could never finish.")
        if len(ids) > bounds.JOINED:
            raise InvalidStep(f"The step {name!r} can join at most {bounds.JOINED:,} jobs.")
    return ids
