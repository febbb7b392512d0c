"""The known jobs: those defined in this process, and those that workers have published."""

from collections.abc import Mapping
from difflib import get_close_matches

from django.core.exceptions import ImproperlyConfigured

from jobmaster.api import registry
from jobmaster.conf import get_settings
from jobmaster.exceptions import InvalidOption, PriorityDisabled, UnknownJob
from jobmaster.models import PublishedJob
from jobmaster.store.cluster.clusters import ClusterConfig, home_database
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.values import bounds
from jobmaster.values.options import Options
from jobmaster.values.priority import Priority
from jobmaster.values.spec import ANY_ARGUMENTS, JobSpec
from jobmaster.values.text import clean_name

_MOST_NAMES = 5000


def lookup(name: str) -> JobSpec | None:
    if name not in registry.definitions:
        registry.discover()
    if definition := registry.definitions.get(name):
        return definition.spec
    row = table(PublishedJob, home_database()).filter(name=name).first()
    return JobSpec.from_published(row.canonical_name, row.options, row.parameters) if row else None


def find(name: str) -> JobSpec:
    try:
        name = clean_name(name, bounds.NAME_LENGTH)
    except ValueError as error:
        raise UnknownJob(f"A job's name {error}.") from None
    if spec := lookup(name):
        return spec
    hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, names(), n=1))
    raise UnknownJob(f"No job {name!r} is defined here or published by a worker.{hint}")


def find_or_assume(name: str) -> JobSpec:
    """For a job that must be stored in any case. If no worker ever knows the name, health says so."""
    return lookup(name) or JobSpec(name, {}, ANY_ARGUMENTS)


def names() -> list[str]:
    """The canonical names."""
    registry.discover()
    published = table(PublishedJob, home_database()).order_by("name").values_list("canonical_name", flat=True)
    return sorted({*published[:_MOST_NAMES], *(definition.name for definition in registry.definitions.values())})


def publish() -> None:
    rows = [
        PublishedJob(
            name=name,
            canonical_name=definition.name,
            options=definition.spec.options,
            parameters=definition.spec.published_parameters(),
        )
        for name, definition in sorted(registry.definitions.items())
    ]
    table(PublishedJob, home_database()).bulk_create(
        rows,
        batch_size=BATCH,
        update_conflicts=True,
        unique_fields=["name"],
        update_fields=["canonical_name", "options", "parameters", "seen_at"],
    )


def _declared() -> list[tuple[str, Options]]:
    """Each definition and code schedule of this process, in words and with its options."""
    wanted = [(f"The job {job.name}", job.spec.options) for job in registry.definitions.values()]
    for name, fields in registry.schedules.items():
        own = {key: fields[key] for key in ("cluster", "priority") if fields[key]}
        wanted.append((f"The schedule {name}", registry.definitions[fields["job_name"]].spec.options | own))
    return wanted


def first_to_name(cluster_name: str) -> str | None:
    """A definition or a code schedule with this `cluster=`, in words."""
    registry.discover()
    return next((wanted_by for wanted_by, options in _declared() if options.get("cluster") == cluster_name), None)


def require_enabled_priorities(configs: Mapping[str, ClusterConfig]) -> None:
    for wanted_by, options in _declared():
        if cluster := configs.get(options.get("cluster", get_settings().default_cluster)):
            cluster.require_priority(options.get("priority", Priority.MEDIUM), wanted_by)


def why_it_cannot_migrate(name: str, configs: Mapping[str, ClusterConfig]) -> str | None:
    """A job of this cluster's may be unable to leave its database."""
    cluster = configs[name]
    if not (target := configs.get(cluster.migrate_to or "")) or target.database == cluster.database:
        return None
    registry.discover()
    for spec in (definition.spec for definition in registry.definitions.values()):
        if spec.options.get("cluster", get_settings().default_cluster) == name:
            try:
                spec.require_database(target.name, target.database)
            except InvalidOption as error:
                return str(error)
    return None


def check_migrations(configs: Mapping[str, ClusterConfig]) -> None:
    for name in configs:
        if cause := why_it_cannot_migrate(name, configs):
            raise ImproperlyConfigured(f"JOBMASTER['CLUSTERS'][{name!r}]['MIGRATE_TO']: {cause}")


def check_priorities(configs: Mapping[str, ClusterConfig]) -> None:
    try:
        require_enabled_priorities(configs)
    except PriorityDisabled as error:
        raise ImproperlyConfigured(str(error)) from None
