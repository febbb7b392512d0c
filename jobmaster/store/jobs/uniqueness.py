"""`unique_key`: of the jobs that wait for their first claim, at most one has a given name and key.

The caller that finds such a job holds a shared lock on it until it commits. Claims skip locked rows, so the job cannot
start before it can see the caller's changes, and callers do not wait for each other.
"""

from collections.abc import Sequence
from uuid import UUID

from django.db import connections

from jobmaster.store.db import job_rows
from jobmaster.store.db.job_rows import Columns
from jobmaster.store.db.transactions import is_postgresql


def insert_or_find(db: str, shared: Columns, rows: Sequence[Columns]) -> list[UUID]:
    """The id of the waiting job for each row: its own, or that of the job that absorbed it."""
    first_with_key = {row["unique_key"]: row for row in reversed(rows)}
    ids: dict[str, UUID] = {}
    # The job that was in the way may be claimed before it is locked; then the key is free, and we insert again.
    while missing := sorted(first_with_key.keys() - ids.keys()):
        job_rows.insert(db, shared, [first_with_key[key] for key in missing], skip_conflicts=True)
        ids |= _lock_waiting(db, shared, missing)
    return [ids[row["unique_key"]] for row in rows]


def _lock_waiting(db: str, shared: Columns, keys: list[str]) -> dict[str, UUID]:
    with connections[db].cursor() as cursor:
        cursor.execute(
            "SELECT unique_key, id FROM jobmaster_job WHERE absorbs_duplicates AND cluster = %s AND name = %s "
            f"AND unique_key IN ({', '.join(['%s'] * len(keys))}){' FOR SHARE' if is_postgresql(db) else ''}",
            [shared["cluster"], shared["name"], *keys],
        )
        return {key: UUID(str(job_id)) for key, job_id in cursor.fetchall()}
