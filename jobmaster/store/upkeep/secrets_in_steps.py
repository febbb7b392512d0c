"""Keeping the secrets in steps and signals under the current key. Whoever writes holds the job's lock."""

from collections.abc import Collection, Iterator
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from jobmaster.models import Signal, Step
from jobmaster.store.db.paging import by_id
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.values import payload, secret_args


def jobs_with_any(db: str, first: UUID, last: UUID) -> set[UUID]:
    """Of the jobs in this range, those with an encrypted value."""
    wanted = Q(job_id__gte=first, job_id__lte=last, value__contains=payload.ENCRYPTED)
    parts: list[QuerySet[Any]] = [table(Step, db), table(Signal, db)]
    return {pk for rows in parts for pk in rows.filter(wanted).values_list("job_id", flat=True)}


def changes(db: str, job_id: UUID, secrets: Collection[str] = ()) -> Iterator[tuple[QuerySet[Any], str]]:
    """Each row that is under an old key, or quotes one of `secrets`, with its new value. Raises `CannotDecrypt`."""
    rows: QuerySet[Any]
    for rows in (table(Step, db).filter(job_id=job_id), table(Signal, db).filter(job_id=job_id)):
        for page in by_id(rows, BATCH):
            for row in rows.filter(pk__in=page):
                value = secret_args.under_current_key(stored := payload.loads(row.value))
                if getattr(row, "kind", None) != Step.Kind.ITERATE:
                    value = secret_args.sealed(value, secrets)
                # Its cursor is a key or a count, whatever it looks like.
                elif "state" in value:
                    value["state"] = secret_args.sealed(value["state"], secrets)
                if value != stored:
                    yield rows.filter(pk=row.pk), payload.dumps(value)
