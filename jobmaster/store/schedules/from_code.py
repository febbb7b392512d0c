"""Schedules declared in code. Each process keeps saying what it declares, and coordinators make the rows agree.

So no process acts on its own code alone, and one that is old, or has just restarted, reverts nothing.
"""

import hashlib
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db.models import QuerySet

from jobmaster.api import registry
from jobmaster.conf import get_settings
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Declaration, Schedule
from jobmaster.store.cluster import clusters, events, workers
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.dialects.by_key import flagged
from jobmaster.store.db.transactions import atomic, lock_names, skipping_locked, table
from jobmaster.store.moves import deletion, protocol
from jobmaster.store.schedules import saving
from jobmaster.values import payload, secret_args
from jobmaster.values.schedule_fields import DEFINING_FIELDS, clean_fields


def _home_of(fields: dict[str, Any]) -> ClusterConfig:
    cluster = clusters.get(fields["cluster"] or saving.default_cluster(fields["job_name"]))
    return clusters.get(cluster.migrate_to) if cluster.is_migrating else cluster


def check_clusters() -> None:
    for name, fields in registry.schedules.items():
        try:
            _home_of(fields).require_writable()
        except JobMasterError as error:
            raise ImproperlyConfigured(f"The schedule {name} cannot run: {error}") from None


def declare(cluster: ClusterConfig) -> None:
    """Say for another lease what this process declares for a cluster."""
    own: dict[str, dict[str, Any]] = {}
    for fields in registry.schedules.values():
        if _home_of(fields).name == cluster.name:
            spec = registry.definitions[fields["job_name"]].spec
            args, kwargs = secret_args.encrypted(spec, fields["args"], fields["kwargs"], schedule=fields["name"])
            # The digest is of the encrypted values, so without the key it confirms no guess.
            portable = fields | {"cluster": "", "args": args, "kwargs": kwargs}
            own[hashlib.sha256(payload.dumps(portable).encode()).hexdigest()] = portable
    if not own:
        return
    db = cluster.database
    now = clock.now(db)
    until = now + get_settings().worker.claim_lease
    rows = table(Declaration, db).filter(cluster=cluster.name, digest__in=own)
    with atomic(db):
        lock_names(db, [f"{cluster.name} declarations"])
        if rows.update(declared_until=until) < len(own):
            common = {"cluster": cluster.name, "appeared_at": now, "declared_until": until}
            table(Declaration, db).bulk_create(
                [Declaration(name=fields["name"], digest=key, fields=fields, **common) for key, fields in own.items()],
                ignore_conflicts=True,
            )
            notifications.send(db, cluster.name, notifications.Hint(notifications.Topic.DECLARATIONS))


def _in_code(cluster: ClusterConfig) -> QuerySet[Schedule]:
    return flagged(table(Schedule, cluster.database), "from_code").filter(cluster=cluster.name)


def apply(cluster: ClusterConfig) -> None:
    """Create or update each declared schedule. Of the versions that live processes declare, the newest wins."""
    db = cluster.database
    live = table(Declaration, db).filter(cluster=cluster.name, declared_until__gt=clock.now(db))
    winners = dict(live.order_by("appeared_at", "pk").values_list("name", "digest"))
    if not winners:
        return
    applied = _in_code(cluster)
    for name, digest in sorted(winners.items() - set(applied.values_list("name", "code_digest"))):
        if not _is_yet_to_arrive(cluster, name) and not _has_left(cluster, name):
            with atomic(db):
                lock_names(db, [f"{cluster.name} declarations"])
                newest = live.filter(name=name).order_by("appeared_at", "pk").last()
                if newest and newest.digest == digest:
                    _apply(cluster, newest)


def _is_yet_to_arrive(cluster: ClusterConfig, name: str) -> bool:
    sources = (other for other in clusters.every().values() if other.migrate_to == cluster.name)
    return any(table(Schedule, s.database).filter(cluster=s.name, name=name).exists() for s in sources)


def _has_left(cluster: ClusterConfig, name: str) -> bool:
    """A process that does not know of a migration, or one after it was cancelled, must not make a second schedule."""

    def is_in(other: ClusterConfig) -> bool:
        in_code = _in_code(other).filter(name=name)
        return in_code.exclude(code_digest="").exists()

    return not is_in(cluster) and any(is_in(other) for other in clusters.every().values() if not other.is_archived)


def _apply(cluster: ClusterConfig, declaration: Declaration) -> None:
    rows = table(Schedule, cluster.database).filter(cluster=cluster.name, name=declaration.name)
    schedule = rows.select_for_update(no_key=True).first() or Schedule()
    if schedule.move_id or schedule.code_digest == declaration.digest:
        return
    # A new definition revives one that had run out or been dropped. Only a pause is the operator's to end.
    if schedule.status != Schedule.Status.PAUSED:
        schedule.status = Schedule.Status.ACTIVE
    for name, value in clean_fields(declaration.fields | {"cluster": cluster.name}).items():
        setattr(schedule, name, value)
    schedule.from_code, schedule.code_digest = True, declaration.digest
    verb = "created" if schedule._state.adding else "updated"
    saving.write(cluster, schedule, (*DEFINING_FIELDS, "status", "from_code", "code_digest"))
    events.record(cluster, f"Schedule {schedule.name} {verb} from code.")


def retire_undeclared(cluster: ClusterConfig) -> None:
    """Only once some process has been live for a lease: by then all that are live have had their say."""
    db = cluster.database
    now = clock.now(db)
    declarations = table(Declaration, db).filter(cluster=cluster.name)
    in_code = _in_code(cluster).filter(move_id__isnull=True).exclude(code_digest="")
    lapsed = declarations.filter(declared_until__lte=now)
    undeclared = in_code.exclude(name__in=declarations.filter(declared_until__gt=now).values("name"))
    settled = workers.live_workers(cluster, now).filter(started_at__lte=now - get_settings().worker.claim_lease)
    if not ((lapsed.exists() or undeclared.exists()) and settled.exists()):
        return
    # One that a migration has just brought here may not have been declared here yet.
    unwanted = dict(
        undeclared.exclude(name__in=_declared_here(cluster)).values_list("name", "pk")[: protocol.MOVE_BATCH]
    )
    for other in clusters.every().values():
        if unwanted and other.name != cluster.name and not (other.is_archived or other.is_migrating):
            leaving = _hand_over(cluster, other, unwanted)
            unwanted = {name: pk for name, pk in unwanted.items() if pk not in leaving}
    with atomic(db):
        lock_names(db, [f"{cluster.name} declarations"])
        lapsed.delete()
        for schedule in undeclared.filter(pk__in=unwanted.values()):
            schedule.status, schedule.code_digest = Schedule.Status.RETIRED, ""
            saving.write(cluster, schedule, ("status", "code_digest"))
            events.record(cluster, f"Schedule {schedule.name} retired: no live process declares it.")


def _hand_over(cluster: ClusterConfig, home: ClusterConfig, unwanted: dict[str, UUID]) -> set[UUID]:
    """Move those that `home` declares now, as after a cancelled migration, so that they keep their pause and cursor.

    Returns those that must not retire. One that is locked, or that only this process knows to belong there, goes later.
    """
    db = cluster.database
    protocol.require_reachable(home.name, home.database)
    there = {"cluster": home.name, "name__in": unwanted}
    declared = table(Declaration, home.database).filter(**there, declared_until__gt=clock.now(home.database))
    namesakes = table(Schedule, home.database).filter(**there).exclude(pk__in=unwanted.values())
    welcome = set(declared.values_list("name", flat=True))
    names = (welcome | (unwanted.keys() & _declared_here(home))) - set(namesakes.values_list("name", flat=True))
    ids = {unwanted[name] for name in names}
    if home.database != db:
        ids -= deletion.kept_by_project(Schedule, db, ids)
    if not (ids and welcome):
        return ids
    with atomic(db):
        rows = table(Schedule, db).filter(pk__in=ids, name__in=welcome, cluster=cluster.name, move_id__isnull=True)
        moving = dict(skipping_locked(rows).values_list("pk", "name"))
        move = protocol.begin(Schedule, cluster, home, list(moving))
        for name in moving.values():
            events.record(cluster, f"Schedule {name} is moving to {home.name!r}, where code declares it.")
    if move:
        protocol.finish(cluster, move)
    return ids


def _declared_here(cluster: ClusterConfig) -> list[str]:
    return [name for name, fields in registry.schedules.items() if _home_of(fields).name == cluster.name]
