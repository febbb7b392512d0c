"""Every test of a database's vendor, and all hand-written SQL.

`base`, `postgresql` and `sqlite` say how a session behaves, and `sessions` and `postgresql_sessions` look after those
that jobs use. `portable_sql` has the statements that both databases take, and `postgresql_jobs` and
`postgresql_attempts` the few hot ones, for each of which the store has a portable path that passes the same
tests. `postgresql_prepared` saves planning one of them anew each time. `keyed_jobs` and `gates` ask about many keys at
once, on both databases, through `for_each`. `postgresql_fence` and `postgresql_atomic` have a runner's own statements,
and `postgresql_plans` keeps their plans, as it does for the writes of `frequent`. `copying` takes rows to another
database.
"""

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from jobmaster.store.db.dialects.base import Dialect
from jobmaster.store.db.dialects.postgresql import PostgreSQL
from jobmaster.store.db.dialects.sqlite import SQLite

_BY_VENDOR = {"postgresql": PostgreSQL(), "sqlite": SQLite()}
_ANY_OTHER = Dialect()


def of(db: str) -> Dialect:
    return of_connection(connections[db])


def of_connection(connection: BaseDatabaseWrapper) -> Dialect:
    return _BY_VENDOR.get(connection.vendor, _ANY_OTHER)
