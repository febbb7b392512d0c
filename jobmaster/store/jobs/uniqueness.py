"""`unique_key`: of the jobs that wait for their first start, at most one absorbs duplicates of a given name and key.

A caller that finds such a job pins it until it commits, with the weakest of row locks. A pinned job cannot start, so it
sees the caller's changes. Everything else can happen to it, and callers do not wait for each other. A job that is
pinned when its turn comes stops absorbing, so that it waits only for those callers, and never for a stream of new ones.
"""

from collections.abc import Collection, Sequence
from datetime import timedelta
from uuid import UUID

from django.db import OperationalError

from jobmaster.models import Job
from jobmaster.store.db import clock, job_rows
from jobmaster.store.db.dialects import portable_sql
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.transactions import atomic, is_serialization_failure, table
from jobmaster.store.jobs import expiry


def insert_or_find(db: str, shared: Columns, rows: Sequence[Columns]) -> list[UUID]:
    """The id of the waiting job for each row: its own, or that of the job that absorbed it."""
    first_with_key = {row["unique_key"]: row for row in reversed(rows)}
    ids = _at_any_isolation(db, shared, [first_with_key[key] for key in sorted(first_with_key)])
    return [ids[row["unique_key"]] for row in rows]


def insert_beside(db: str, shared: Columns, rows: Sequence[Columns]) -> None:
    """Jobs that must exist although another holds their key."""
    job_rows.insert(db, shared | {"absorbs_duplicates": False}, rows)


def _at_any_isolation(db: str, shared: Columns, rows: Sequence[Columns]) -> dict[str, UUID]:
    """Under REPEATABLE READ a job that is newer than the caller's snapshot cannot be pinned. Then both run."""
    try:
        with atomic(db):
            return _pin_or_insert(db, shared, rows)
    except OperationalError as error:
        if not is_serialization_failure(error):
            raise
    if half := len(rows) // 2:
        return _at_any_isolation(db, shared, rows[:half]) | _at_any_isolation(db, shared, rows[half:])
    insert_beside(db, shared, rows)
    return {row["unique_key"]: UUID(row["id"]) for row in rows}


def _pin_or_insert(db: str, shared: Columns, rows: Sequence[Columns]) -> dict[str, UUID]:
    """A pin counts only if the job still absorbs afterwards, which the insert tells whatever the snapshot."""
    missing = {row["unique_key"]: row for row in rows}
    ids: dict[str, UUID] = {}
    pinned = portable_sql.pin_absorbing_jobs(db, shared["cluster"], shared["name"], list(missing))
    while missing:
        job_rows.insert(db, shared, list(missing.values()), skip_conflicts=True)
        absorbing = portable_sql.pin_absorbing_jobs(db, shared["cluster"], shared["name"], list(missing))
        ids |= {key: pk for pk, (key, _) in absorbing.items() if pk in pinned}
        if expiring := [pk for pk, (_, expires) in absorbing.items() if expires and pk in pinned]:
            until = shared.get("expires_at")
            expiry.reprieve(db, expiring, clock.now(db) + until if isinstance(until, timedelta) else until)
        ids |= {key: pk for pk, (key, _) in absorbing.items() if pk.hex == missing[key]["id"]}
        missing, pinned = {key: row for key, row in missing.items() if key not in ids}, absorbing
    return ids


def find_pinned(db: str, locked: Collection[UUID]) -> set[UUID]:
    """Of jobs whose rows we hold. The others cannot be pinned until our transaction ends."""
    free = among(table(Job, db), locked).select_for_update(skip_locked=True)
    return set(locked).difference(free.values_list("pk", flat=True))
