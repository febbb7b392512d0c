"""Purging results after Celery's `result_expires` or the default cluster's RETENTION_TTL, whichever is first."""

import math
from datetime import timedelta

from jobmaster.coordinator.duty import Duty, Turn, again_if
from jobmaster.integrations.celery import entries
from jobmaster.integrations.celery.discovery import celery_apps
from jobmaster.integrations.celery.models import Chord, ChordPart, Entry
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import BATCH, atomic, skipping_locked, table

# A chord that has heard from no member for this long has lost one, as to a deletion.
_ABANDONED_AFTER = timedelta(days=90).total_seconds()


def _seconds(lifetime: timedelta | float | None) -> float:
    return (lifetime.total_seconds() if isinstance(lifetime, timedelta) else float(lifetime or 0)) or math.inf


def purge(turn: Turn) -> float | None:
    by_celery = max((_seconds(app.conf.result_expires) for app in celery_apps()), default=math.inf)
    if (lifetime := min(by_celery, _seconds(clusters.get(None).retention_ttl))) == math.inf:
        return None
    db, now = entries.database(), entries.now()
    old = table(Entry, db).filter(stored_at__lt=now - lifetime)
    old_chords = table(Chord, db).filter(stored_at__lt=now - lifetime)
    old_chords = old_chords.exclude(is_finished=False, stored_at__gt=now - _ABANDONED_AFTER)
    with atomic(db):
        keys = list(skipping_locked(old).order_by("stored_at").values_list("key", flat=True)[:BATCH])
        table(Entry, db).filter(key__in=keys).delete()
        chords = list(skipping_locked(old_chords).order_by("stored_at").values_list("key", flat=True)[:BATCH])
        table(ChordPart, db).filter(chord_id__in=chords).delete()
        table(Chord, db).filter(key__in=chords).delete()
    return again_if(BATCH in (len(keys), len(chords)))


DUTY = Duty("Celery's results", purge, polls=10)
