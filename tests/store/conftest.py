import pytest


@pytest.fixture(params=["default", "other"], ids=["one database", "two databases"])
def second_database(request):
    return request.param


@pytest.fixture
def migrate(configure):
    """The cluster "new" is in the other database, unless the test has said otherwise. Call this to migrate to it."""
    configure(CLUSTERS={"default": {}, "new": {"DATABASE": "other"}})
    return lambda to="new": configure(CLUSTERS={"default": {"MIGRATE_TO": to}})


@pytest.fixture
def migrate_anywhere(migrate, configure, second_database):
    configure(CLUSTERS={"new": {"DATABASE": second_database}})
    return migrate


@pytest.fixture
def archive(configure):
    keeps_an_hour = {"RETENTION_TTL": "1h", "ARCHIVE_TO": "attic"}
    configure(CLUSTERS={"default": keeps_an_hour, "attic": {"MODE": "archived", "DATABASE": "other"}})


@pytest.fixture
def archive_anywhere(archive, configure, second_database):
    configure(CLUSTERS={"attic": {"DATABASE": second_database}})
