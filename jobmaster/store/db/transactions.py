"""Transactions and locks that behave alike on PostgreSQL and SQLite."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

from django.db import OperationalError, connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from jobmaster.store.db import dialects

Row = TypeVar("Row", bound=models.Model)

BATCH = 500
_SERIALIZATION_FAILURE = "40001"
_in_own_transaction: WeakSet[BaseDatabaseWrapper] = WeakSet()


def table(model: type[Row], db: str) -> models.QuerySet[Row]:
    """A model's rows in one database, past the routers and past the guards of the public managers."""
    return models.QuerySet(model, using=db)


@contextmanager
def atomic(db: str) -> Iterator[None]:
    """A transaction that can neither wait nor be waited for without end. Inside the caller's, it is a savepoint."""
    connection = connections[db]
    is_own = not connection.in_atomic_block and connection.get_autocommit()
    with transaction.atomic(using=db):
        dialects.of_connection(connection).begin(connection, is_own=is_own)
        if is_own:
            _in_own_transaction.add(connection)
        try:
            yield
        finally:
            if is_own:
                _in_own_transaction.discard(connection)


def is_own_transaction(db: str) -> bool:
    """Whether the open transaction was begun by `atomic`, and so will be short."""
    return connections[db] in _in_own_transaction


def is_serialization_failure(error: OperationalError) -> bool:
    return getattr(error.__cause__, "sqlstate", None) == _SERIALIZATION_FAILURE


@contextmanager
def outside_transactions() -> Iterator[None]:
    """For reading what is committed now: a second connection stands in for each that has a transaction open."""
    usual = [one for one in connections.all(initialized_only=True) if one.in_atomic_block]
    for one in usual:
        connections[one.alias] = connections.create_connection(one.alias)
    try:
        yield
    finally:
        for one in usual:
            stand_in, connections[one.alias] = connections[one.alias], one
            stand_in.close()


def drop_if_broken(db: str) -> bool:
    """Close a connection that is lost, or was stopped in the middle of a query, unless it has a transaction open."""
    connection = connections[db]
    if connection.connection is None or connection.in_atomic_block or connection.is_usable():
        return False
    connection.close()
    return True


def skipping_locked(rows: models.QuerySet[Row, Any]) -> models.QuerySet[Row, Any]:
    """NO KEY, so that a project's foreign key to the row neither waits for us nor hides the row from us."""
    return rows.select_for_update(skip_locked=True, no_key=True)


def lock_names(db: str, names: Iterable[str]) -> None:
    """Hold each name until the transaction ends. Take all in one call: they are ordered so that none can deadlock."""
    dialects.of(db).lock_names(connections[db], names)
