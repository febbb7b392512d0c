"""Telling a database that cannot work just now from one that will never take a certain write."""

import re
import sqlite3

import psycopg
from django.db import Error, InterfaceError, OperationalError

from jobmaster.values.text import one_line

# SQLSTATE classes: connection, transaction state, authorisation, no such database, rollback, resources, locks,
# operator intervention and system error.
_PASSING_CLASSES = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")
_SQLITE_REFUSALS = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
# libpq gives no SQLSTATE for a connection that failed. The last is PgBouncer's.
_NO_ROOM = re.compile("too many clients|too many connections|remaining connection slots|no more connections allowed")


def _from_driver(error: BaseException) -> BaseException:
    return error.__cause__ or error if isinstance(error, Error) else error


def is_outage(error: BaseException) -> bool:
    """Whether the same write may well succeed later."""
    cause = _from_driver(error)
    if isinstance(cause, psycopg.Error) and cause.sqlstate:
        # A trigger may raise any code that it likes.
        return cause.sqlstate.startswith(_PASSING_CLASSES) and cause.diag.source_function != "exec_stmt_raise"
    if code := getattr(cause, "sqlite_errorcode", None):
        return code & 0xFF not in _SQLITE_REFUSALS
    return isinstance(error, OperationalError | InterfaceError | psycopg.OperationalError | OSError | MemoryError)


def is_out_of_connections(error: BaseException) -> bool:
    return isinstance(error, OperationalError | psycopg.OperationalError) and bool(_NO_ROOM.search(str(error)))


def kind_of(error: BaseException) -> str:
    """Such as "CheckViolation". Unlike the error's text, it cannot quote a payload."""
    return type(_from_driver(error)).__name__


def cause_of(error: BaseException) -> str:
    """For health and logs, which must show no payload. The lines after the first may quote a whole row."""
    return one_line(str(error).strip().partition("\n")[0][:300])


def first_line(error: BaseException) -> str:
    """Its kind and its cause in ASCII, which any database can store."""
    return f"{kind_of(error)}: {cause_of(error)}".encode("ascii", "backslashreplace").decode()
