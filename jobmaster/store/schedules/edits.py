"""A project's writes to schedules that go past `save()`. They may break a definition, but not what the store keeps."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db.models import QuerySet

from jobmaster.exceptions import InvalidSchedule, InvalidTransition
from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.paging import by_id
from jobmaster.store.db.transactions import BATCH, atomic, table
from jobmaster.store.schedules import saving
from jobmaster.values.schedule_fields import DEFINING_FIELDS

# Tests backdate these. An instant that has its job cannot get a second, wherever the cursor is put.
_MAY_BE_BACKDATED = ("next_run_at", "retired_at")


def check_fields(selected: QuerySet[Schedule], names: list[str]) -> None:
    saving.refuse_the_stores_own(name for name in names if name not in _MAY_BE_BACKDATED)
    if "cluster" in names:
        raise InvalidSchedule("only a migration moves a schedule", "cluster")
    defining = [name for name in names if name in DEFINING_FIELDS]
    if defining and (declared := selected.filter(from_code=True).exclude(code_digest="").first()):
        raise InvalidSchedule(f"the schedule {declared.name} is declared in code; change it there", defining[0])


@contextmanager
def held_still(selected: QuerySet[Schedule]) -> Iterator[None]:
    """A change to one that is being moved would be lost with its row, and a deleted one might yet arrive."""
    with atomic(selected.db):
        for page in by_id(selected, BATCH):
            rows = table(Schedule, selected.db).filter(pk__in=page).order_by("pk").select_for_update(no_key=True)
            for name, move_id in rows.values_list("name", "move_id"):
                if move_id:
                    raise InvalidTransition(
                        f"The schedule {name} is being moved to another database. Try again shortly."
                    )
        yield


@contextmanager
def encrypting(selected: QuerySet[Schedule], names: list[str]) -> Iterator[None]:
    """After an update of these fields, and in its transaction: only the database knows what an expression gave."""
    pages = list(by_id(selected, BATCH)) if {"job_name", "args", "kwargs"} & set(names) else []
    yield
    rows = table(Schedule, selected.db)
    for page in pages:
        for schedule in rows.filter(pk__in=page).only("name", "job_name", "args", "kwargs"):
            call = schedule.args, schedule.kwargs
            saving.encrypt_secrets(schedule, schedule)
            if (schedule.args, schedule.kwargs) != call:
                rows.filter(pk=schedule.pk).update(args=schedule.args, kwargs=schedule.kwargs)


def date_retirements(db: str) -> None:
    """Retention counts from then."""
    table(Schedule, db).filter(status=Schedule.Status.RETIRED, retired_at=None).update(retired_at=clock.now(db))


def check_new(schedule: Schedule, db: str) -> None:
    saving.make_new(schedule)
    schedule.cluster = schedule.cluster or saving.default_cluster(schedule.job_name)
    cluster = clusters.get(schedule.cluster)
    cluster.require_writable()
    cluster.require_in(db)
    saving.encrypt_secrets(schedule)
