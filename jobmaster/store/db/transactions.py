"""Transactions and locks that behave alike on PostgreSQL and SQLite."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

from django.db import connections, models, transaction

from jobmaster.store.db import dialects

Row = TypeVar("Row", bound=models.Model)

BATCH = 500
_own_blocks: WeakSet[transaction.Atomic] = WeakSet()


def table(model: type[Row], db: str) -> models.QuerySet[Row]:
    """A model's rows in one database, past the routers and past the guards of the public managers."""
    return models.QuerySet(model, using=db)


@contextmanager
def atomic(db: str) -> Iterator[None]:
    """A transaction that can neither wait nor be waited for without end. Inside the caller's, it is a savepoint."""
    connection = connections[db]
    is_own = not connection.in_atomic_block and connection.get_autocommit()
    block = transaction.atomic(using=db)
    if is_own:
        _own_blocks.add(block)
    with block:
        dialects.of_connection(connection).begin(connection, is_own=is_own)
        yield


def is_own_transaction(db: str) -> bool:
    """Whether the open transaction was begun by `atomic`, and so will be short."""
    blocks = connections[db].atomic_blocks
    return bool(blocks) and blocks[0] in _own_blocks


def is_inside_a_test_case(db: str) -> bool:
    """Its transaction is never committed, and its rows are rolled back without a word."""
    blocks = connections[db].atomic_blocks
    return bool(blocks) and getattr(blocks[0], "_from_testcase", False)


def skipping_locked(rows: models.QuerySet[Row, Any]) -> models.QuerySet[Row, Any]:
    """NO KEY, so that a project's foreign key to the row neither waits for us nor hides the row from us."""
    return rows.select_for_update(skip_locked=True, no_key=True)


def lock_names(db: str, names: Iterable[str]) -> None:
    """Hold each name until the transaction ends. Take all in one call: they are ordered so that none can deadlock."""
    dialects.of(db).lock_names(connections[db], names)
