"""A database that one version of Django has migrated may be queried by another."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobmaster.store.jobs import dependencies

pytestmark = [pytest.mark.django_db, pytest.mark.sqlite]


@pytest.mark.parametrize("condition", ['"pending"', '"pending" = 1'])
def test_the_sweep_finds_pending_links_by_their_index_whichever_django_made_it(condition):
    with connection.cursor() as cursor:
        cursor.execute("DROP INDEX jobmaster_dependency_pending")
        cursor.execute(f"CREATE INDEX as_made ON jobmaster_dependency (id) WHERE {condition}")
        with CaptureQueriesContext(connection) as queries:
            dependencies.sweep("default", 0)
        assert "as_made" in str(cursor.execute(f"EXPLAIN QUERY PLAN {queries[0]['sql']}").fetchall())
