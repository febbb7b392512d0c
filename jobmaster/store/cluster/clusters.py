"""Clusters as this process sees them: its settings over their rows, read again each poll interval."""

import dataclasses
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from django.apps import apps as global_apps
from django.conf import settings
from django.core.signals import setting_changed
from django.db import DatabaseError, InterfaceError, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet
from django.dispatch import receiver

from jobmaster.conf import get_settings
from jobmaster.conf.sections import ClusterSettings
from jobmaster.exceptions import ClusterArchived, InvalidOption, PriorityDisabled, UnknownCluster
from jobmaster.models import Cluster, Job
from jobmaster.models.django_internals import chosen_database, is_inside_a_test_case, is_sliced, routing_hints
from jobmaster.store.db import dialects
from jobmaster.store.db.transactions import table
from jobmaster.values.attempts import Origin
from jobmaster.values.priority import Priority

ROW_FIELDS = tuple(field.name for field in dataclasses.fields(ClusterSettings) if field.name != "database")
# While the rows cannot be read, clusters in other databases go on with what was last seen. A try that kept us waiting
# is followed by a rest this many times as long. One that failed at once is not: a migration must be noticed soon.
_REST_FACTOR, _LONGEST_REST = 30, 30.0


@dataclass(frozen=True)
class ClusterConfig(ClusterSettings):
    """A cluster with nothing left open. Its mode is "migrating" when it has a target."""

    name: str = ""
    database: str = ""
    time_zone: str = ""

    @property
    def is_archived(self) -> bool:
        return self.mode == Cluster.Mode.ARCHIVED

    @property
    def is_migrating(self) -> bool:
        return self.mode == Cluster.Mode.MIGRATING

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.database, self.max_message_bytes)

    def require_writable(self) -> None:
        if self.is_archived:
            raise ClusterArchived(f"The cluster {self.name!r} is archived, and so read-only.")

    def require_in(self, db: str) -> None:
        if db != self.database:
            raise InvalidOption(f"The cluster {self.name!r} is not in the database {db!r}. Use in_cluster().")

    def require_priority(self, priority: int, wanted_by: str) -> None:
        if priority in self.disabled_priorities:
            raise PriorityDisabled(
                f"{wanted_by} has the priority {Priority(priority).name.lower().replace('_', ' ')}, "
                f"which is in DISABLED_PRIORITIES of the cluster {self.name!r}."
            )


# Fresh from and until, on the monotonic clock. A test that fakes the clock can set even that one back.
_cached: tuple[float, float, dict[str, ClusterConfig]] = (0.0, 0.0, {})


def home_database() -> str:
    """Where the rows of clusters and published definitions are."""
    return router.db_for_write(Cluster)


def databases() -> list[str]:
    """Every alias that may hold jobs."""
    named = (keys.get("database") for keys in get_settings().clusters.values())
    return list(dict.fromkeys([router.db_for_write(Job), *filter(None, named)]))


def settings_over(name: str, row: Cluster | None) -> ClusterSettings:
    stored: dict[str, Any] = {field: getattr(row, field) for field in ROW_FIELDS} if row else {}
    if row:
        stored["mode"] = "archived" if row.mode == Cluster.Mode.ARCHIVED else "active"
        stored["disabled_priorities"] = tuple(Priority.parse(value) for value in row.disabled_priorities)
    return ClusterSettings(**(stored | dict(get_settings().clusters.get(name, {}))))


def resolve(rows: Iterable[Cluster]) -> dict[str, ClusterConfig]:
    by_name: Mapping[str, Cluster | None] = dict.fromkeys(get_settings().clusters) | {row.name: row for row in rows}
    configs = {}
    for name, row in by_name.items():
        keys: dict[str, Any] = vars(settings_over(name, row)) | {"name": name}
        keys["database"] = keys["database"] or router.db_for_write(Job)
        keys["time_zone"] = keys["time_zone"] or settings.TIME_ZONE
        if keys["migrate_to"] and keys["mode"] == Cluster.Mode.ACTIVE:
            keys["mode"] = Cluster.Mode.MIGRATING.value
        configs[name] = ClusterConfig(**keys)
    return configs


def declared() -> dict[str, ClusterConfig]:
    """The clusters in the settings, without a look at the database."""
    return resolve([])


def every() -> dict[str, ClusterConfig]:
    global _cached
    read_at, fresh_until, configs = _cached
    if read_at <= time.monotonic() < fresh_until:
        return configs
    home, began = connections[home_database()], time.monotonic()
    lifetime = get_settings().worker.poll_interval.total_seconds()
    try:
        configs = resolve(table(Cluster, home.alias))
    except (DatabaseError, InterfaceError):
        if not configs or home.in_atomic_block or databases() == [home.alias]:
            raise
        home.close()
        lifetime = max(lifetime, min((time.monotonic() - began) * _REST_FACTOR, _LONGEST_REST))
    # A test's query counts must not depend on the time, nor its clusters outlive it.
    if not is_inside_a_test_case(home.alias):
        _cached = time.monotonic(), time.monotonic() + lifetime, configs
    return configs


def last_seen() -> dict[str, ClusterConfig]:
    """For a thread that must not wait for the database."""
    return _cached[2]


def get(name: str | None = None) -> ClusterConfig:
    name = name or get_settings().default_cluster
    if name not in (configs := every()):
        # It may have been added a moment ago.
        forget()
        if name not in (configs := every()):
            raise UnknownCluster(f"There is no cluster {name!r}; there are: {', '.join(sorted(configs))}.")
    return configs[name]


def forget() -> None:
    global _cached
    _cached = 0.0, 0.0, _cached[2]


@receiver(setting_changed)
def _forget_with_settings(**kwargs: Any) -> None:
    forget()


def archived_names() -> list[str]:
    return [name for name, cluster in every().items() if cluster.is_archived]


def refuse_archived(name: str) -> None:
    if cluster := every().get(name):
        cluster.require_writable()


def write_database(rows: QuerySet[Any]) -> str:
    """Where to change what a queryset selects: never a replica that it was reading from."""
    chosen = chosen_database(rows)
    if chosen in databases():
        return str(chosen)
    return router.db_for_write(rows.model, **routing_hints(rows))


def refuse_archived_rows(rows: QuerySet[Any]) -> None:
    if not is_sliced(rows):
        for name in archived_names():
            if rows.using(write_database(rows)).filter(**{rows.model.CLUSTER_PATH: name}).exists():
                refuse_archived(name)


def create_declared(*, using: str, apps: Any = global_apps, **kwargs: Any) -> None:
    """Give each declared cluster a row, with nothing copied into it from the settings."""
    try:
        model = apps.get_model("jobmaster", "Cluster")
    except LookupError:
        return
    if using == home_database() and router.allow_migrate_model(using, model):
        table(model, using).bulk_create([model(name=name) for name in get_settings().clusters], ignore_conflicts=True)
        forget()


def set_up_connection(*, connection: BaseDatabaseWrapper, **kwargs: Any) -> None:
    if connection.alias in databases():
        dialects.of_connection(connection).on_connect(connection)
