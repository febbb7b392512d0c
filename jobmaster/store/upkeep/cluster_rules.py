"""A cluster's row obeys the rules of the settings, and no change to it may strand work."""

import dataclasses

from django.core.exceptions import ValidationError

from jobmaster.api.registry import discover
from jobmaster.conf import get_settings, readers
from jobmaster.conf.rules import broken_cluster_rules
from jobmaster.conf.sections import ClusterSettings
from jobmaster.exceptions import PriorityDisabled
from jobmaster.models import Cluster, Job, Move, Schedule
from jobmaster.store.cluster import catalog, clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table


def validate(row: Cluster) -> None:
    """Bring the row's fields to their clean form, or raise `ValidationError`."""
    _clean_fields(row)
    stored = list(table(Cluster, clusters.home_database()))
    proposed = [other for other in stored if other.name != row.name] + [row]
    _check_rules(row.name, stored, proposed)
    before, after = clusters.resolve(stored).get(row.name), clusters.resolve(proposed)
    cluster = after[row.name]
    if cluster.is_archived and not (before and before.is_archived) and has_unfinished_work(cluster):
        raise ValidationError(
            {"mode": "It still has unfinished jobs or active schedules. Migrate or finish them first."}
        )
    if set(cluster.disabled_priorities) - set(before.disabled_priorities if before else ()):
        discover()
        try:
            catalog.require_enabled_priorities({row.name: cluster})
        except PriorityDisabled as error:
            raise ValidationError({"disabled_priorities": str(error)}) from None


def _clean_fields(row: Cluster) -> None:
    read = {field.name: field.metadata["read"] for field in dataclasses.fields(ClusterSettings)}
    errors = {}
    if row.mode == Cluster.Mode.MIGRATING and (row.migrate_to or not row._state.adding):
        row.mode = Cluster.Mode.ACTIVE
    for field in ("name", *clusters.ROW_FIELDS):
        try:
            setattr(row, field, read.get(field, readers.name)(getattr(row, field)))
        except ValueError as error:
            errors[field] = str(error)
    if errors:
        raise ValidationError(errors)
    row.disabled_priorities = [priority.name.lower() for priority in row.disabled_priorities]
    if row.migrate_to and row.mode == Cluster.Mode.ACTIVE:
        row.mode = Cluster.Mode.MIGRATING


def _broken_rules(rows: list[Cluster]) -> list[tuple[str, str, str]]:
    by_name = dict.fromkeys(get_settings().clusters) | {row.name: row for row in rows}
    return list(broken_cluster_rules({name: clusters.settings_over(name, row) for name, row in by_name.items()}))


def _check_rules(changed: str, stored: list[Cluster], proposed: list[Cluster]) -> None:
    already_broken = _broken_rules(stored)
    for name, field, cause in _broken_rules(proposed):
        if name == changed:
            raise ValidationError({field: cause})
        if (name, field, cause) not in already_broken:
            raise ValidationError(f"This would break {field} of the cluster {name!r}: {cause}.")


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
        _check_rules(row.name, stored, [other for other in stored if other not in rows])
        if row.name not in get_settings().clusters and _has_rows(clusters.resolve([row])[row.name]):
            raise ValidationError(f"The cluster {row.name!r} still has jobs or schedules.")


def _has_rows(cluster: ClusterConfig) -> bool:
    return (
        table(Job, cluster.database).filter(cluster=cluster.name, finished_at__isnull=False).exists()
        or table(Schedule, cluster.database).filter(cluster=cluster.name).exists()
        or has_unfinished_work(cluster)
    )
