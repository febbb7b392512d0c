"""Folding the tallies that jobs append into a few rows for each span of time.

Each fresh row is added to one row of every span and deleted, in one transaction. So each span alone counts a job
exactly once, and the rows of ALL_TIME only ever grow.
"""

from datetime import UTC, datetime, timedelta
from itertools import zip_longest

from django.db.models import Q, QuerySet

from jobmaster.models import Tally
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, dialects
from jobmaster.store.db.dialects import postgresql_tallies
from jobmaster.store.db.transactions import BATCH, atomic, lock_names, table

FRESH, MINUTE, HALF_HOUR, THREE_HOURS, ALL_TIME = 0, 60, 1800, 10800, 2**31 - 1
KEPT_FOR = {MINUTE: timedelta(hours=1), HALF_HOUR: timedelta(days=1), THREE_HOURS: timedelta(weeks=1)}
_SPANS = (*KEPT_FOR, ALL_TIME)
_FOLD_AT_ONCE = 200


def rows(cluster: ClusterConfig, span: int) -> QuerySet[Tally]:
    return table(Tally, cluster.database).filter(cluster=cluster.name, span=span)


def start_of(span: int, moment: datetime) -> datetime:
    return datetime.fromtimestamp(0 if span == ALL_TIME else moment.timestamp() // span * span, UTC)


def fold(cluster: ClusterConfig) -> bool:
    """Fold one batch. Returns whether there may be more."""
    db = cluster.database
    if not rows(cluster, FRESH).exists():
        return False
    with atomic(db):
        lock_names(db, [f"{cluster.name} tallies"])
        if dialects.of(db).has_job_statements and rows(cluster, FRESH)[_FOLD_AT_ONCE:].exists():
            postgresql_tallies.merge_oldest(db, cluster.name)
        fresh = list(rows(cluster, FRESH).order_by("at")[:_FOLD_AT_ONCE])
        if not fresh:
            return False
        minutes, touched = _by_minute(fresh), Q()
        for span in _SPANS:
            touched |= Q(span=span, at__in={start_of(span, row.at) for row in minutes})
        stored = list(table(Tally, db).filter(touched, cluster=cluster.name, name__in={row.name for row in fresh}))
        sums = {(row.span, row.at, row.name, row.outcome): row for row in stored}
        changed = {}
        for row in minutes:
            for span in _SPANS:
                key = span, (at := start_of(span, row.at)), row.name, row.outcome
                if key not in sums:
                    sums[key] = Tally(
                        cluster=row.cluster, name=row.name, outcome=row.outcome, at=at, span=span, count=0
                    )
                changed[key] = _add(sums[key], row)
        replaced = [row.pk for row in (*fresh, *changed.values()) if row.pk]
        table(Tally, db).filter(pk__in=replaced).delete()
        for row in changed.values():
            row.pk = None
        table(Tally, db).bulk_create(changed.values())
    return len(fresh) == _FOLD_AT_ONCE


def _by_minute(fresh: list[Tally]) -> list[Tally]:
    """Every span is whole minutes, so each needs only a minute's sum. It is kept in the minute's first row."""
    sums: dict[tuple[datetime, str, str], Tally] = {}
    for row in fresh:
        key = start_of(MINUTE, row.at), row.name, row.outcome
        sums[key] = _add(sums[key], row) if key in sums else row
    return list(sums.values())


def _add(total: Tally, row: Tally) -> Tally:
    total.count += row.count
    total.run_seconds += row.run_seconds
    total.wait_seconds += row.wait_seconds
    total.longest_run = max(total.longest_run, row.longest_run)
    total.longest_wait = max(total.longest_wait, row.longest_wait)
    total.run_histogram = add_histograms(total.run_histogram, row.run_histogram)
    total.wait_histogram = add_histograms(total.wait_histogram, row.wait_histogram)
    return total


def add_histograms(*histograms: list[int]) -> list[int]:
    return [sum(counts) for counts in zip_longest(*histograms, fillvalue=0)]


def forget_old(cluster: ClusterConfig) -> bool:
    """Delete a batch of the rows that no chart reaches. Returns whether there may be more."""
    db = cluster.database
    now, old = clock.now(db), Q()
    for span, kept in KEPT_FOR.items():
        old |= Q(span=span, at__lt=start_of(span, now - kept))
    ids = list(table(Tally, db).filter(old, cluster=cluster.name).values_list("pk", flat=True)[:BATCH])
    if ids:
        with atomic(db):
            lock_names(db, [f"{cluster.name} tallies"])
            table(Tally, db).filter(pk__in=ids).delete()
    return len(ids) == BATCH
