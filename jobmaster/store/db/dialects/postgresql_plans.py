"""Plans that a runner's session keeps for the statements which it sends for every job or step.

Planning them costs more than running them. Unlike those of `postgresql_prepared`, these work inside a transaction, and
can be interrupted while they wait for a lock.
"""

import time
from dataclasses import dataclass, field
from typing import Any

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import generators
from psycopg.errors import error_from_result
from psycopg.pq import Escaping, ExecStatus
from psycopg.pq.abc import PGresult

# A plan that was made for a small table would read all of one that has grown, so none is kept for long.
PLAN_LIFETIME = 1.0
# Within that time.
USES_WORTH_A_PLAN = 10


@dataclass(slots=True)
class Uses:
    """How often a statement has been sent in its plan's lifetime."""

    count: int = 0
    since: float = 0.0

    def add(self) -> bool:
        """Whether this is the use for which to make a new plan."""
        if (now := time.monotonic()) - self.since > PLAN_LIFETIME:
            is_in_steady_use = self.count > USES_WORTH_A_PLAN
            self.since, self.count = now, USES_WORTH_A_PLAN - 1 if is_in_steady_use else 0
        self.count += 1
        return self.count == USES_WORTH_A_PLAN

    @property
    def are_worth_a_plan(self) -> bool:
        return self.count >= USES_WORTH_A_PLAN

    @property
    def are_recent(self) -> bool:
        return time.monotonic() - self.since <= PLAN_LIFETIME


@dataclass(slots=True)
class _Plan:
    name: str
    is_prepared: bool = False
    uses: Uses = field(default_factory=Uses)


class Plans:
    """Make a new one when the session has deallocated its statements."""

    def __init__(self, raw: psycopg.Connection[Any]) -> None:
        self._raw = raw
        self._by_statement: dict[str, _Plan] = {}

    def call_of(self, sql: str, count: int) -> str:
        """What to send in place of a statement that has `count` times %s, with the same values."""
        if not (plan := self._by_statement.get(sql)):
            plan = self._by_statement[sql] = _Plan(f"jobmaster_{len(self._by_statement)}")
        if plan.uses.add():
            self._prepare(plan, sql % tuple(f"${number}" for number in range(1, count + 1)))
        if not (plan.is_prepared and plan.uses.are_worth_a_plan):
            return sql
        return f"EXECUTE {plan.name}({', '.join(['%s'] * count)})"

    def _prepare(self, plan: _Plan, sql: str) -> None:
        cursor = psycopg.ClientCursor(self._raw)
        if plan.is_prepared:
            plan.is_prepared = False
            cursor.execute(f"DEALLOCATE {plan.name}")
        cursor.execute(f"PREPARE {plan.name} AS {sql}")
        plan.is_prepared = True


def execute(connection: BaseDatabaseWrapper, sql: str, values: list[str | int | None], then: str = "") -> PGresult:
    """On an open connection, without a cursor, which would double the cost. `then` goes in the same message."""
    raw = connection.connection
    with connection.wrap_database_errors:
        if session := getattr(raw, "jobmaster_session", None):
            sql = session.with_a_plan(sql, len(values))
        quote = Escaping(raw.pgconn).escape_literal
        literals = [b"NULL" if value is None else bytes(quote(str(value).encode())) for value in values]
        with raw.lock:
            results: list[PGresult] = raw.wait(_exchange(raw.pgconn, f"{sql}; {then}".encode() % tuple(literals)))
        if results[-1].status == ExecStatus.FATAL_ERROR:
            raise error_from_result(results[-1])
    return results[0]


def _exchange(pgconn: Any, message: bytes) -> Any:
    pgconn.send_query(message)
    return (yield from generators.execute(pgconn))
