"""`unique_key`: of the jobs that wait for their first claim, at most one has a given name and key.

The caller that finds such a job holds a shared lock on it until it commits. Claims skip locked rows, so the job cannot
start before it can see the caller's changes, and callers do not wait for each other.
"""

from collections.abc import Sequence
from uuid import UUID

from jobmaster.store.db import job_rows
from jobmaster.store.db.dialects import portable_sql
from jobmaster.store.db.job_columns import Columns


def insert_or_find(db: str, shared: Columns, rows: Sequence[Columns]) -> list[UUID]:
    """The id of the waiting job for each row: its own, or that of the job that absorbed it."""
    first_with_key = {row["unique_key"]: row for row in reversed(rows)}
    ids: dict[str, UUID] = {}
    # The job that was in the way may be claimed before it is locked; then the key is free, and we insert again.
    while missing := sorted(first_with_key.keys() - ids.keys()):
        job_rows.insert(db, shared, [first_with_key[key] for key in missing], skip_conflicts=True)
        ids |= portable_sql.lock_absorbing_jobs(db, shared["cluster"], shared["name"], missing)
    return [ids[row["unique_key"]] for row in rows]
