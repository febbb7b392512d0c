import pytest

from tests.upgrade import dumps

pytestmark = pytest.mark.direct

# Notes the statement after which the job table has an index in a new file: one just built, or rebuilt by a rewrite.
WATCH_INDEXES = """
CREATE VIEW job_indexes AS SELECT pg_relation_filenode(indexrelid) AS file, indisvalid AS is_valid
    FROM pg_index WHERE indrelid = 'jobmaster_job'::regclass;
CREATE TABLE builds (file oid PRIMARY KEY, statement text);
INSERT INTO builds SELECT file FROM job_indexes;
CREATE FUNCTION note_builds() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO builds SELECT file, current_query() FROM job_indexes ON CONFLICT DO NOTHING;
END $$;
CREATE EVENT TRIGGER note_builds ON ddl_command_end EXECUTE FUNCTION note_builds();
"""
BLOCKING_BUILDS = r"SELECT DISTINCT statement FROM builds WHERE statement !~* '\mINDEX\s+CONCURRENTLY\M'"


def test_the_first_migration_creates_the_released_schema(new_site):
    released, current = new_site(), new_site()
    released.load()
    dumps.load(current.databases["default"], current.first_migration())
    assert len(dumps.schema(released.databases["default"])) > 40
    assert dumps.schema(current.databases["default"]) == dumps.schema(released.databases["default"])


@pytest.mark.slow
@pytest.mark.postgresql
def test_later_migrations_build_the_job_tables_indexes_without_blocking_writes(new_site):
    site = new_site()
    site.load()
    with dumps.connect(site.databases["default"]) as connection:
        connection.execute(WATCH_INDEXES)
        site.manage("migrate", "jobmaster")
        assert connection.execute(BLOCKING_BUILDS).fetchall() == []
        assert connection.execute("SELECT bool_and(is_valid) FROM job_indexes").fetchone() == (True,)

        # The watch itself: it lets a concurrent build pass, and notices each other way to an index.
        blocking = {
            "CREATE INDEX ON jobmaster_job (lane)",
            "ALTER TABLE jobmaster_job ADD UNIQUE (id, lane)",
            "ALTER TABLE jobmaster_job ALTER attempts TYPE numeric",
        }
        for statement in ["CREATE INDEX CONCURRENTLY ON jobmaster_job (name)", *blocking]:
            connection.execute(statement)
        assert {statement for (statement,) in connection.execute(BLOCKING_BUILDS)} == blocking
