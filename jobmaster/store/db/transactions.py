"""Transactions and locks that behave alike on PostgreSQL and SQLite."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

from django.db import connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

Row = TypeVar("Row", bound=models.Model)

BATCH = 500
# The isolation level is stated because a limit is counted after its lock is taken, and must see what came before.
_OWN_TRANSACTION = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '10s'"
)
_TAKE_SQLITE_WRITE_LOCK = "UPDATE jobmaster_lane SET paused = paused WHERE 0"
_own_blocks: WeakSet[transaction.Atomic] = WeakSet()


def is_postgresql(db: str) -> bool:
    return connections[db].vendor == "postgresql"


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
        if connection.vendor == "sqlite":
            # It stands in for the row locks that SQLite lacks.
            _execute(connection, _TAKE_SQLITE_WRITE_LOCK)
        elif is_own:
            _execute(connection, _OWN_TRANSACTION)
        yield


def is_own_transaction(db: str) -> bool:
    """Whether the open transaction was begun by `atomic`, and so will be short."""
    blocks = connections[db].atomic_blocks
    return bool(blocks) and blocks[0] in _own_blocks


def is_inside_a_test_case(db: str) -> bool:
    """Its transaction is never committed, and its rows are rolled back without a word."""
    blocks = connections[db].atomic_blocks
    return bool(blocks) and getattr(blocks[0], "_from_testcase", False)


def _execute(connection: BaseDatabaseWrapper, statement: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement)


def skipping_locked(rows: models.QuerySet[Row, Any]) -> models.QuerySet[Row, Any]:
    """NO KEY, so that a project's foreign key to the row neither waits for us nor hides the row from us."""
    return rows.select_for_update(skip_locked=True, no_key=True)


def lock_names(db: str, names: Iterable[str]) -> None:
    """Hold each name until the transaction ends. Take all in one call: they are ordered so that none can deadlock."""
    if is_postgresql(db):
        digests = (hashlib.blake2b(f"jobmaster {name}".encode(), digest_size=8).digest() for name in names)
        if keys := sorted({int.from_bytes(digest, signed=True) for digest in digests}):
            with connections[db].cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(key) FROM unnest(%s::bigint[]) AS key", [keys])
