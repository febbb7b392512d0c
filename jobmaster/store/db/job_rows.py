"""Writing many job rows at once. The ORM's bulk_create and bulk_update cost many times as much for each row."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from uuid import UUID

from jobmaster.models import Job, Tag
from jobmaster.store.db import clock, dialects
from jobmaster.store.db.dialects import portable_sql, postgresql_jobs
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.job_columns import DEFAULTS, FIELDS, JSON_COLUMNS, MAY_BE_DELAYS, Columns
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.values import payload

_ALL_DEFAULTS: Columns = dict.fromkeys(FIELDS) | DEFAULTS


def insert(db: str, shared: Columns, rows: Sequence[Columns], *, skip_conflicts: bool = False) -> None:
    """Insert `shared | row` for each row. All rows have the same keys. Jobs with tags need a transaction."""
    shared = {name: value for name, value in (DEFAULTS | shared).items() if name not in rows[0]}
    if dialects.of(db).has_job_statements:
        postgresql_jobs.insert(db, shared, rows, skip_conflicts=skip_conflicts)
    else:
        now = shared.setdefault("created_at", clock.now(db))
        _count_delays_from(now, shared)
        portable_sql.insert_jobs(db, shared, rows, skip_conflicts=skip_conflicts)
    if "tag_list" in rows[0]:
        tags = {UUID(row["id"]): json.loads(row["tag_list"]) for row in rows}
        inserted = among(table(Job, db), tags).values_list("pk", flat=True) if skip_conflicts else tags
        table(Tag, db).bulk_create((Tag(job_id=pk, text=text) for pk in inserted for text in tags[pk]), BATCH)


def insert_one(db: str, shared: Columns, row: Columns) -> datetime:
    """The same for one job with no tags, as cheaply as can be. Returns its `created_at`."""
    if dialects.of(db).has_job_statements:
        return postgresql_jobs.insert_one(db, shared, row)
    now = clock.now(db)
    insert(db, shared | {"created_at": now}, [row])
    return now


def update(db: str, changes: Mapping[UUID, Columns]) -> None:
    """Give each job its own values. The caller holds the rows' locks."""
    portable_sql.update_jobs(db, changes)


def instance(db: str, columns: Columns, created_at: datetime) -> Job:
    """The job that these columns make, without reading it back."""
    values: Columns = _ALL_DEFAULTS | columns | {"id": UUID(columns["id"]), "created_at": created_at}
    for name in JSON_COLUMNS & columns.keys():
        values[name] = payload.loads(values[name])
    _count_delays_from(created_at, values)
    return Job.from_db(db, list(values), list(values.values()))


def _count_delays_from(now: datetime, columns: Columns) -> None:
    for name in MAY_BE_DELAYS:
        if isinstance(columns.get(name), timedelta):
            columns[name] += now
