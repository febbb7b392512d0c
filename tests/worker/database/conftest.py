import pytest
from django.db import connection

from tests.worker.stand_ins import Errands


@pytest.fixture
def thread(transactional_db):
    return Errands()


class Triggers:
    def __init__(self):
        self._made = {}

    def refuse(self, event, table, condition, *, by="RAISE 'not that one'", deferred=False):
        """`by` and `deferred` are for PostgreSQL."""
        name = f"refuse_{len(self._made)}"
        self._made[name] = table
        if connection.vendor == "sqlite":
            self._execute(
                f"CREATE TRIGGER {name} BEFORE {event} ON {table} WHEN {condition} "
                "BEGIN SELECT RAISE(ABORT, 'not that one'); END"
            )
            return
        kind, when = ("CONSTRAINT", "INITIALLY DEFERRED") if deferred else ("", "")
        self._execute(
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {by}; RETURN NEW; END $$; "
            f"CREATE {kind} TRIGGER {name} AFTER {event} ON {table} {when} FOR EACH ROW WHEN ({condition}) "
            f"EXECUTE FUNCTION {name}()"
        )

    def drop(self):
        while self._made:
            name, _ = self._made.popitem()
            self._execute(f"DROP TRIGGER {name}" if connection.vendor == "sqlite" else f"DROP FUNCTION {name} CASCADE")

    def _execute(self, statement):
        with connection.cursor() as cursor:
            cursor.execute(statement)


@pytest.fixture
def triggers(transactional_db):
    made = Triggers()
    yield made
    made.drop()
