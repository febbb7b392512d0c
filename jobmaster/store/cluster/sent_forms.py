"""The admin's forms that have been sent. Of the requests that bring the same form, one at a time may apply it."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import IntegrityError
from django.db.models import QuerySet

from jobmaster.models import CountedBatch, SentForm
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import BATCH, atomic, table

KEPT = timedelta(days=7)


def _row(form_id: UUID) -> QuerySet[SentForm]:
    return table(SentForm, clusters.home_database()).filter(pk=form_id)


def take(form_id: UUID) -> bool:
    """Committed before the form is applied, so that a request which dies halfway is not repeated unseen."""
    db = clusters.home_database()
    try:
        with atomic(db):
            table(SentForm, db).create(pk=form_id, keep_until=clock.now(db) + KEPT)
    except IntegrityError:
        return False
    return True


def give_back(form_id: UUID) -> None:
    _row(form_id).delete()


def settle(form_id: UUID, reply: dict[str, Any]) -> None:
    _row(form_id).update(reply=reply)


def find(form_id: UUID) -> SentForm | None:
    return _row(form_id).first()


def forget_old() -> bool:
    """Returns whether there may be more."""
    db, more = clusters.home_database(), False
    for model in (SentForm, CountedBatch):
        old: QuerySet[Any] = table(model, db).filter(keep_until__lt=clock.now(db))
        if ids := list(old.values_list("pk", flat=True)[:BATCH]):
            old.filter(pk__in=ids).only("pk").delete()
        more |= len(ids) == BATCH
    return more
