"""Counting a chord's members. Each counts once, and exactly one of them finishes the chord."""

from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce, Greatest

from jobmaster.integrations.celery import entries
from jobmaster.integrations.celery.models import Chord, ChordPart
from jobmaster.store.db.dialects import frequent
from jobmaster.store.db.transactions import table

# In place of a task's id.
HEADER = ""


def _touch(key: bytes, **changes: object) -> QuerySet[Chord]:
    """Its row, which is made if need be, and stays locked until the transaction ends."""
    chords = table(Chord, db := entries.database())
    row, now = chords.filter(key=key), RawSQL(frequent.unix_time(db), ())
    while not row.update(stored_at=now, **changes):
        chords.bulk_create([Chord(key=key, stored_at=now)], ignore_conflicts=True)
    return row


def begin(key: bytes) -> None:
    """A canvas that is applied again under the same ids runs again."""
    table(Chord, entries.database()).filter(key=key, is_finished=True).delete()


def keep_header(key: bytes, value: bytes) -> None:
    """As a part that is not counted, so that it lasts just as long as its chord."""
    _touch(key)
    table(ChordPart, entries.database()).update_or_create(chord_id=key, task_id=HEADER, defaults={"value": value})


def set_size(key: bytes, size: int) -> None:
    """It never shrinks: in Celery 5.4 a group at the end of a member's chain gives its own size as the chord's."""
    _touch(key, size=Greatest(Coalesce("size", 0), size))


def add_member(key: bytes) -> None:
    _touch(key, added=F("added") + 1)


def count(key: bytes, task_id: str, position: int | None, value: bytes, *, is_success: bool) -> list[bytes] | None:
    """Call it in a transaction. The last member gets the values of all, in order."""
    db = entries.database()
    assert transaction.get_connection(db).in_atomic_block
    row, parts = _touch(key), table(ChordPart, db).filter(chord_id=key)
    chord = row.get()
    if chord.is_finished:
        return None
    if (counted := parts.filter(task_id=task_id)).exists():
        if is_success:
            # It may have failed before, and been retried by hand.
            counted.update(value=value)
        return None
    parts.create(chord_id=key, task_id=task_id, position=position, value=value)
    is_last = chord.size is not None and chord.returned + 1 >= chord.size + chord.added
    row.update(returned=chord.returned + 1, is_finished=is_last)
    if not is_last:
        return None
    values = list(parts.order_by(F("position").asc(nulls_last=True), "pk").values_list("value", flat=True))
    parts.delete()
    return list(map(bytes, values))
