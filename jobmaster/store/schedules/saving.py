"""Saving a schedule. The cursor belongs to the stored row, so a stale instance can neither repeat nor drop a run."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime

from jobmaster.conf import get_settings
from jobmaster.exceptions import (
    CannotDecrypt,
    InvalidOption,
    InvalidPayload,
    InvalidSchedule,
    InvalidTransition,
    JobMasterError,
    SchedulerDisabled,
    UnknownCluster,
    UnknownJob,
)
from jobmaster.models import Schedule
from jobmaster.models.django_internals import write_row
from jobmaster.store.cluster import catalog, clusters, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.schedules import cursors, occurrences
from jobmaster.store.schedules.occurrences import Occurrences
from jobmaster.store.schedules.timings import fingerprint, timing_of, zone_of
from jobmaster.values import secret_args
from jobmaster.values.ids import new_id
from jobmaster.values.schedule_fields import DEFINING_FIELDS, check_timeout, clean_fields, one_of

Status = Schedule.Status
_EDITABLE = (*DEFINING_FIELDS, "status")
_KEPT_BY_THE_STORE = (*(name for name in cursors.FIELDS if name != "status"), "created_at")


def require_scheduler(action: str) -> None:
    if not get_settings().cron.enabled:
        raise SchedulerDisabled(f"Cannot {action}: JOBMASTER['CRON']['ENABLED'] is false in this process.")


def current(schedule: Schedule) -> Schedule:
    """Its row as it is now, in whichever cluster that is."""
    found = lookup.find_schedule(schedule.pk)
    if found and not found.move_id:
        return found
    if found:
        raise InvalidTransition(f"The schedule {schedule.name} is being moved to another database. Try again shortly.")
    raise InvalidTransition(f"The schedule {schedule.name} is not saved, or has been deleted.")


def validate(schedule: Schedule, *, importing: bool = False) -> ClusterConfig:
    """Bring its fields to their clean form, or raise."""
    _clean(schedule)
    stored = None if schedule._state.adding or schedule.pk is None else current(schedule)
    cluster = _cluster_of(schedule, stored)
    if not (stored and stored.from_code and stored.code_digest):
        encrypt_secrets(schedule, stored)
    timing_of(schedule, zone_of(schedule, cluster), clock.now(cluster.database))
    changed = [name for name in DEFINING_FIELDS if not stored or getattr(stored, name) != getattr(schedule, name)]
    if stored and stored.from_code and stored.code_digest and changed:
        raise InvalidSchedule("the schedule is declared in code; change it there", changed[0])
    if "name" in changed:
        _require_free_name(cluster, schedule)
    is_activated = schedule.status == Status.ACTIVE and not (stored and stored.status == Status.ACTIVE)
    if is_activated and not importing:
        require_scheduler(f"activate the schedule {schedule.name}")
    if is_activated or (changed and schedule.status in (Status.ACTIVE, Status.PAUSED)):
        _require_runnable(cluster, schedule)
    return cluster


def encrypt_secrets(schedule: Schedule, stored: Schedule | None = None) -> None:
    """A new value that comes encrypted, as from another installation's export, must be one that can be read here."""
    if not isinstance(schedule.args, list | tuple) or not isinstance(schedule.kwargs, Mapping):
        return
    known = secret_args.encrypted_in([stored.args, stored.kwargs]) if stored else []
    for field in ("args", "kwargs"):
        try:
            secret_args.decrypted(
                [one for one in secret_args.encrypted_in(getattr(schedule, field)) if one not in known]
            )
        except CannotDecrypt as error:
            raise InvalidSchedule(f"{error} Give its plain value instead.", field) from None
    if (spec := catalog.find_or_assume(schedule.job_name)).secret_args:
        call = secret_args.encrypted(spec, schedule.args, schedule.kwargs, schedule=schedule.name)
        schedule.args, schedule.kwargs = call


def _clean(schedule: Schedule) -> None:
    for name, value in clean_fields({name: getattr(schedule, name) for name in DEFINING_FIELDS}).items():
        setattr(schedule, name, value)
    try:
        schedule.status = one_of(*Status.values)(schedule.status)
    except ValueError as error:
        raise InvalidSchedule(str(error), "status") from None


def default_cluster(job_name: str) -> str:
    return str(catalog.find_or_assume(job_name).options.get("cluster", get_settings().default_cluster))


def _cluster_of(schedule: Schedule, stored: Schedule | None) -> ClusterConfig:
    schedule.cluster = schedule.cluster or (stored.cluster if stored else default_cluster(schedule.job_name))
    if stored and stored.cluster != schedule.cluster:
        raise InvalidSchedule(f"the schedule is in {stored.cluster!r}, and only a migration moves it", "cluster")
    try:
        cluster = clusters.get(schedule.cluster)
    except UnknownCluster as error:
        raise InvalidSchedule(str(error), "cluster") from None
    cluster.require_writable()
    return cluster


def _require_free_name(cluster: ClusterConfig, schedule: Schedule) -> None:
    # In a migration the two clusters are as one: a second schedule of the name would double its runs.
    for other in clusters.every().values():
        if cluster.name in (other.name, other.migrate_to) or other.name == cluster.migrate_to:
            namesakes = table(Schedule, other.database).filter(cluster=other.name, name=schedule.name)
            if namesakes.exclude(pk=schedule.pk).exists():
                raise InvalidSchedule(f"the cluster {other.name!r} already has a schedule {schedule.name!r}", "name")


def _require_runnable(cluster: ClusterConfig, schedule: Schedule) -> None:
    try:
        spec = catalog.find(schedule.job_name)
        check_timeout(vars(schedule), spec.options)
        occurrences.template(cluster, schedule, spec)
    except UnknownJob as error:
        raise InvalidSchedule(str(error), "job_name") from None
    except (InvalidPayload, InvalidOption) as error:
        raise InvalidSchedule(str(error), "args" if schedule.args and not schedule.kwargs else "kwargs") from None


def refuse_the_stores_own(names: Iterable[str]) -> None:
    for name in names:
        if name not in _EDITABLE:
            raise InvalidSchedule("is kept by jobmaster; change the timing, or use trigger() or backfill()", name)


def make_new(schedule: Schedule) -> None:
    """A copy takes nothing of its original but the definition and the status."""
    schedule.pk, schedule._state.adding = schedule.pk or new_id(), True
    schedule.from_code, schedule.code_digest, schedule.move_id, schedule.is_copy = False, "", None, False


def create(schedule: Schedule) -> None:
    make_new(schedule)
    write(validate(schedule), schedule)


def save(schedule: Schedule, named: list[str] | None) -> None:
    """Lay what was changed in the instance, or the `named` fields, over the row as it is now."""
    stored, changed = current(schedule), schedule.changed_fields()
    if named is not None:
        named = [name for name in named if name in _EDITABLE or name in changed]
    changes = schedule.changes_to(stored, named)
    refuse_the_stores_own(changes)
    merged = schedule if named is None else copy.copy(stored)
    merged.take_from(stored, (name for name in Schedule.attnames() if name not in changes))
    merged.assign(changes)
    if "end_at" in changes and "status" not in changes and _ran_out(stored):
        # If the new end leaves no run either, it retires again as it is written.
        merged.status = Status.ACTIVE
    cluster = validate(merged)
    # Cleaning may move a part of one field into another.
    written = list(merged.changes_to(stored, list(_EDITABLE)))
    write(cluster, merged, written)
    schedule.take_from(merged, [*(named or ()), *written, *cursors.FIELDS])


def _ran_out(schedule: Schedule) -> bool:
    """Whether it retired because it had no run left, and not because somebody retired it."""
    if schedule.status != Status.RETIRED or not schedule.retired_at or not schedule.end_at:
        return False
    with suppress(InvalidSchedule):
        return timing_of(schedule, zone_of(schedule), schedule.retired_at).next_after(schedule.retired_at) is None
    return False


def change_status(schedule: Schedule, status: str) -> None:
    row = current(schedule)
    if status == Status.PAUSED and row.status not in (Status.ACTIVE, Status.PAUSED):
        raise InvalidTransition(f"The schedule {row.name} is {row.status}; only an active one can be paused.")
    if status == Status.ACTIVE and row.status == Status.RETIRED:
        raise InvalidTransition(f"The schedule {row.name} is retired; only a paused one or a draft can be resumed.")
    row.status = status
    # A broken schedule can always be stopped.
    cluster = validate(row) if status == Status.ACTIVE else _cluster_of(row, row)
    write(cluster, row, ["status"])
    schedule.take_from(row, [*cursors.FIELDS, "cluster"])
    schedule._state.db = cluster.database


def write(cluster: ClusterConfig, schedule: Schedule, only: Iterable[str] = _EDITABLE) -> None:
    """Store a checked schedule. Fields outside `only` keep their stored values, which the instance is given too."""
    db = cluster.database
    with atomic(db):
        stored = table(Schedule, db).select_for_update(no_key=True).filter(pk=schedule.pk).first()
        if not schedule._state.adding and (not stored or stored.move_id or stored.cluster != cluster.name):
            raise InvalidTransition(f"The schedule {schedule.name} has just been moved or deleted.")
        now = clock.now(db)
        if stored:
            untouched = {field.name for field in Schedule._meta.concrete_fields} - set(only)
            schedule.take_from(stored, untouched)
            if schedule.changes_to(stored, list(only)):
                _deal_with_due(cluster, stored, schedule, now)
        else:
            schedule.created_at, schedule.next_run_at, schedule.last_run_at = now, None, None
        _place_cursor(cluster, schedule, now)
        write_row(schedule, db, force_insert=schedule._state.adding)
        notifications.send(db, cluster.name, notifications.Hint(notifications.Topic.SCHEDULES))
    schedule.mark_saved()


def _deal_with_due(cluster: ClusterConfig, stored: Schedule, schedule: Schedule, now: datetime) -> None:
    """What fell due under the old definition is fired under it. A definition that is broken has nothing to fire."""
    if stored.status != Status.ACTIVE:
        schedule.next_run_at = None
    elif stored.next_run_at and get_settings().cron.enabled:
        before, due = copy.copy(stored), Occurrences(cluster, now)
        with suppress(JobMasterError):
            cursors.advance(cluster, before, now, due)
            due.write()
            schedule.take_from(before, _KEPT_BY_THE_STORE)


def _place_cursor(cluster: ClusterConfig, schedule: Schedule, now: datetime) -> None:
    """A cursor that still holds is left to the coordinator, so a save that retimes nothing fires nothing."""
    holds = (
        schedule.status == Status.ACTIVE and schedule.next_run_at and schedule.cursor_timing == fingerprint(schedule)
    )
    if holds and (cursors.is_current(cluster, schedule) or not get_settings().cron.enabled):
        schedule.quarantine = ""
    else:
        due = Occurrences(cluster, now)
        cursors.advance(cluster, schedule, now, due)
        due.write()
    schedule.retired_at = (schedule.retired_at or now) if schedule.status == Status.RETIRED else None
