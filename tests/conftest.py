import copy

import pytest
from django.conf import settings as django_settings
from django.contrib.contenttypes.management import create_contenttypes
from django.db import connections
from django.db.models.signals import post_migrate
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from jobmaster.api import registry, sharing
from jobmaster.store.cluster import clusters
from tests.lab.ledger import Ledger
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import PostgresServer
from tests.support.processes import Processes

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
hypothesis_settings.load_profile("seeded")

QUICK_AND_UNSAFE = {"fsync": "off", "full_page_writes": "off", "max_connections": 200}


def pytest_collection_modifyitems(config, items):
    """Leave out what cannot run on this database, or would only be repeated on it."""
    database = django_settings.TEST_DATABASE

    def belongs(item):
        if item.get_closest_marker("sqlite"):
            return database == "sqlite"
        if item.get_closest_marker("postgresql") and database == "sqlite":
            return False
        return not (item.get_closest_marker("direct") and database in ("pgbouncer", "pool"))

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer(QUICK_AND_UNSAFE) as server:
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request, tmp_path_factory):
    for alias, database in django_settings.DATABASES.items():
        if django_settings.TEST_DATABASE == "sqlite":
            # A file, so that other processes can open it.
            database["TEST"]["NAME"] = str(tmp_path_factory.mktemp("sqlite") / f"{alias}.sqlite3")
        else:
            database["PORT"] = request.getfixturevalue("postgres").port


def spare_permissions_from_flushes():
    """No test changes them, and making them anew would be most of the cost of each flush."""
    post_migrate.disconnect(create_contenttypes)
    post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")
    for kind in {type(connection.introspection) for connection in connections.all()}:

        def table_names(self, *args, every=kind.django_table_names, **kwargs):
            return list(set(every(self, *args, **kwargs)) - {"auth_permission", "django_content_type"})

        kind.django_table_names = table_names


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, request):
    spare_permissions_from_flushes()
    if django_settings.TEST_DATABASE != "pgbouncer":
        yield
        return

    def connect_to(port):
        connections.close_all()
        for database in django_settings.DATABASES.values():
            database.update(PORT=port, DISABLE_SERVER_SIDE_CURSORS=True)

    server = request.getfixturevalue("postgres")
    with PgBouncer(server) as bouncer:
        connect_to(bouncer.port)
        yield
        connect_to(server.port)


@pytest.fixture(autouse=True)
def _isolated_registry():
    """A test may define jobs and schedules of its own. The shop's schedules stay out of its way."""
    registry.discover()
    definitions, schedules = dict(registry.definitions), dict(registry.schedules)
    registry.schedules.clear()
    clusters.forget()
    yield
    registry.definitions.clear()
    registry.definitions.update(definitions)
    registry.schedules.clear()
    registry.schedules.update(schedules)


@pytest.fixture
def nothing_shared():
    """For a test with sync middleware, which could not wrap the shared coroutines that other tests have imported."""
    for name in sharing.shared_kinds():
        del registry.definitions[name]


@pytest.fixture
def configure(settings):
    """Add to JOBMASTER, for this process and those that the test starts: `configure(WORKER={"PROCESSES": 1})`."""

    def merged(base, more):
        both = {key: merged(base[key], value) for key, value in more.items() if isinstance(base.get(key), dict)}
        return base | more | both

    def configure(**sections):
        settings.JOBMASTER = merged(copy.deepcopy(settings.JOBMASTER), sections)

    return configure


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_FOLDER", str(tmp_path))
    return Ledger(tmp_path)


@pytest.fixture
def processes(transactional_db, ledger, tmp_path):
    """Starts real workers and other commands on the test's databases, and ends them afterwards."""
    with Processes(tmp_path) as started:
        yield started
