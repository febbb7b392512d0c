"""A cluster's row obeys the rules of the settings, and no change to it may strand work."""

import dataclasses
from collections.abc import Iterator
from copy import copy
from datetime import timedelta

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError

from jobmaster.api.registry import discover
from jobmaster.conf import get_settings, readers
from jobmaster.conf.rules import broken_cluster_rules
from jobmaster.conf.sections import ClusterSettings
from jobmaster.exceptions import PriorityDisabled
from jobmaster.models import Cluster, Job, Move, Schedule
from jobmaster.store.cluster import catalog, clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table
from jobmaster.values.durations import parse_age


def validate(row: Cluster) -> None:
    """Bring the row's fields to their clean form, or raise a `ValidationError` that names all that is wrong."""
    errors = _clean_fields(row)
    # The rules are checked without the fields that cannot be read.
    readable = copy(row)
    readable.assign({field: getattr(Cluster(), field) for field in errors})
    stored = list(table(Cluster, clusters.home_database()))
    proposed = [other for other in stored if other.name != readable.name] + [readable]
    for field, cause in (*_rules_broken_by(readable.name, stored, proposed), *_stranded(readable, stored, proposed)):
        errors.setdefault(field, cause)
    if errors:
        raise ValidationError(errors)


def _stranded(row: Cluster, stored: list[Cluster], proposed: list[Cluster]) -> Iterator[tuple[str, str]]:
    before, cluster = clusters.resolve(stored).get(row.name), clusters.resolve(proposed)[row.name]
    if cluster.is_archived and not (before and before.is_archived):
        if has_unfinished_work(cluster):
            yield "mode", "It still has unfinished jobs or active schedules. Migrate or finish them first."
        elif cause := _why_it_gets_work(row.name):
            yield "mode", cause
    has_new_target = cluster.migrate_to != (before.migrate_to if before else None)
    if has_new_target and (cause := catalog.why_it_cannot_migrate(row.name, clusters.resolve(proposed))):
        yield "migrate_to", cause
    if set(cluster.disabled_priorities) - set(before.disabled_priorities if before else ()):
        discover()
        try:
            catalog.require_enabled_priorities({row.name: cluster})
        except PriorityDisabled as error:
            yield "disabled_priorities", str(error)


def _why_it_gets_work(name: str) -> str | None:
    if name == get_settings().default_cluster:
        return "It is the default cluster, so nothing could be enqueued. Point DEFAULT_CLUSTER at another one first."
    if wanted_by := catalog.first_to_name(name):
        return f"{wanted_by} names this cluster, and could not be enqueued. Point it at another one first."
    return None


def _retention(value: object) -> timedelta | None:
    """Stricter than the setting, which is written once and read by others before it holds."""
    kept_for = readers.retention(value)
    parse_age(value)
    return kept_for


def _clean_fields(row: Cluster) -> dict[str, str]:
    """Returns the causes, by field."""
    read = {field.name: field.metadata["read"] for field in dataclasses.fields(ClusterSettings)}
    read["retention_ttl"] = readers.optional(_retention)
    errors = {}
    if row.mode == Cluster.Mode.MIGRATING and (row.migrate_to or not row._state.adding):
        row.mode = Cluster.Mode.ACTIVE
    for field in ("name", *clusters.ROW_FIELDS):
        try:
            setattr(row, field, read.get(field, readers.name)(getattr(row, field)))
        except ValueError as error:
            errors[field] = str(error)
    if "disabled_priorities" not in errors:
        row.disabled_priorities = [priority.name.lower() for priority in row.disabled_priorities]
    if row.migrate_to and row.mode == Cluster.Mode.ACTIVE:
        row.mode = Cluster.Mode.MIGRATING
    return errors


def _broken_rules(rows: list[Cluster]) -> list[tuple[str, str, str]]:
    by_name = dict.fromkeys(get_settings().clusters) | {row.name: row for row in rows}
    return list(broken_cluster_rules({name: clusters.settings_over(name, row) for name, row in by_name.items()}))


def _rules_broken_by(changed: str, stored: list[Cluster], proposed: list[Cluster]) -> Iterator[tuple[str, str]]:
    already_broken = _broken_rules(stored)
    for name, field, cause in _broken_rules(proposed):
        if name == changed:
            yield field, cause
        elif (name, field, cause) not in already_broken:
            yield NON_FIELD_ERRORS, f"This would break {field} of the cluster {name!r}: {cause}."


def has_unfinished_work(cluster: ClusterConfig) -> bool:
    jobs = table(Job, cluster.database).filter(cluster=cluster.name)
    schedules = table(Schedule, cluster.database).filter(cluster=cluster.name)
    return (
        any(jobs.filter(status=status).exists() for status in Job.WAITING)
        or jobs.filter(status__in=Job.ACTIVE).exists()
        or schedules.filter(status=Schedule.Status.ACTIVE).exists()
        or table(Move, cluster.database).filter(cluster=cluster.name).exists()
    )


def validate_deletion(row: Cluster) -> None:
    if row.name in get_settings().clusters:
        raise ValidationError(f"The cluster {row.name!r} is declared in the settings.")
    validate_deletion_of_all([row])


def validate_deletion_of_all(rows: list[Cluster]) -> None:
    """A cluster that is declared in the settings outlives its row, and so keeps its jobs."""
    stored = list(table(Cluster, clusters.home_database()))
    for row in rows:
        for _field, cause in _rules_broken_by(row.name, stored, [other for other in stored if other not in rows]):
            raise ValidationError(cause)
        if row.name not in get_settings().clusters and _has_rows(clusters.resolve([row])[row.name]):
            raise ValidationError(f"The cluster {row.name!r} still has jobs or schedules.")
        if row.name not in get_settings().clusters and (needed := _why_it_gets_work(row.name)):
            raise ValidationError(needed)


def _has_rows(cluster: ClusterConfig) -> bool:
    return (
        table(Job, cluster.database).filter(cluster=cluster.name, finished_at__isnull=False).exists()
        or table(Schedule, cluster.database).filter(cluster=cluster.name).exists()
        or has_unfinished_work(cluster)
    )
