"""How full many limits are, and who waits for them, and writing the starts that count against rates."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db import connections

from jobmaster.store.db import dialects
from jobmaster.store.db.dialects.for_each import Query
from jobmaster.store.db.dialects.keyed_jobs import BLOCKED, HOLDS_WHILE_SUSPENDED, RATE_KEY
from jobmaster.values.attempts import Gate
from jobmaster.values.turns import OTHER_KIND

IN_ORDER = "ORDER BY priority DESC, fair_key, run_after, jobmaster_job.id"
# These two name their keys as ranges, so that the planner has no choice of index, whatever its statistics say.
_UNEXPIRED = """FROM jobmaster_rateuse
    WHERE cluster = %(cluster)s AND (key, expires_at) > (given.key, %(rates_at)s) AND key <= given.key"""
_OWN_ROWS = """FROM jobmaster_waitlist
    WHERE cluster = %(cluster)s AND kind = given.kind AND key BETWEEN given.key AND given.key ORDER BY key"""


def _count_jobs(kind: str, statuses: Sequence[str], condition: str = "true") -> str:
    """The statuses are hidden in subqueries, or the planner might choose the index of all jobs with that status."""
    return f"""(SELECT count(*) FROM jobmaster_job
        WHERE cluster = %(cluster)s AND {kind}_key = given.key AND finished_at IS NULL
        AND status IN ({", ".join(f"(SELECT '{status}')" for status in statuses)}) AND {condition})"""


def _by_kind(gates: Sequence[Gate], expressions: Mapping[str, str]) -> str:
    cases = [f"WHEN '{kind}' THEN {expressions[kind]}" for kind in sorted({gate.kind for gate in gates})]
    return f"CASE given.kind {' '.join(cases)} END"


def _one_for_each(query: Query, gates: Sequence[Gate], select: str) -> dict[Gate, tuple[Any, ...]]:
    found = query.for_each([{"kind": kind, "key": key} for kind, key in gates], select)
    return {gate: rows[0] for gate, rows in zip(gates, found, strict=True) if rows}


class Head(NamedTuple):
    """The first job of a waitlist."""

    priority: int
    fair_key: str
    run_after: Any
    id: str


_USED = {kind: _count_jobs(kind, ["claimed", "running"]) for kind in ("singleton", "concurrency")}
_SUSPENDED_HOLDERS = _count_jobs("singleton", ["held", "blocked", "queued"], HOLDS_WHILE_SUSPENDED)
_USED["singleton"] += f" + CASE WHEN {_SUSPENDED_HOLDERS} > 0 THEN 1 ELSE 0 END"
_USED["rate"] = f"(SELECT count(*) {_UNEXPIRED})"


def use_and_heads(query: Query, gates: Sequence[Gate]) -> tuple[dict[Gate, int], dict[Gate, Head]]:
    select = f"""SELECT {_by_kind(gates, _USED)}, head.* FROM (SELECT 1) AS always LEFT JOIN (
        SELECT priority, fair_key, run_after, CAST(id AS text) FROM jobmaster_job WHERE {BLOCKED} {IN_ORDER} LIMIT 1
        ) AS head ON true"""
    rows = _one_for_each(query, gates, select)
    heads = {gate: Head(*row[1:]) for gate, row in rows.items() if row[1] is not None}
    return {gate: row[0] for gate, row in rows.items()}, heads


_OPENING = f"SELECT expires_at {_UNEXPIRED} ORDER BY key, expires_at LIMIT 1"


def openings(query: Query, rates: Sequence[Gate]) -> dict[Gate, datetime]:
    """When the first of each one's starts expires."""
    return {gate: query.moment(at) for gate, (at,) in _one_for_each(query, rates, _OPENING).items()}


class Watch(NamedTuple):
    """A row of the Waitlist table."""

    id: int
    last_served: str
    still_since: datetime | None


def watches(query: Query, gates: Sequence[Gate]) -> dict[Gate, list[Watch]]:
    """For the gates that have any, the newest first."""
    select = f"SELECT id, last_served, still_since {_OWN_ROWS} LIMIT 1000"
    found = query.for_each([{"kind": kind, "key": key} for kind, key in gates], select)
    return {
        gate: [Watch(pk, served, since and query.moment(since)) for pk, served, since in sorted(rows, reverse=True)]
        for gate, rows in zip(gates, found, strict=True)
        if rows
    }


class Front(NamedTuple):
    """A gate, as the first job of its waitlist finds it."""

    priority: int
    limit: int
    used: int
    # Jobs that have been let through, and are yet to be claimed.
    on_their_way: int
    # When the first of a rate's starts expires.
    opens_at: datetime | None
    # That job's rate if this is its concurrency limit, and the other way round.
    other: Gate | None
    other_limit: int

    @property
    def has_room(self) -> bool:
        return self.used + self.on_their_way < self.limit


_LIMITS = {"singleton": "1", "concurrency": "concurrency_limit", "rate": "rate_limit"}


def fronts(query: Query, gates: Sequence[Gate], condition: str) -> dict[Gate, Front]:
    """Only jobs that meet the condition count, and a gate with no such job in its waitlist is left out."""
    can_go = f"run_after <= %(now)s AND NOT unfit AND {condition}"
    on_their_way = {
        # One that has gone on to wait at another gate still comes first: occurrences run in order.
        "singleton": _count_jobs("singleton", ["queued", "blocked"], f"gates_passed > 0 AND {can_go}"),
        "concurrency": _count_jobs("concurrency", ["queued"], f"gates_passed > 1 AND {can_go}"),
        "rate": _count_jobs("rate", ["queued"], f"gates_passed > 2 AND suspended_for IS NULL AND {can_go}"),
    }
    opens_at = dict.fromkeys(_LIMITS, "NULL") | {"rate": f"({_OPENING})"}
    other_key, other_limit = (
        {"singleton": "NULL"} | {kind: f"{other}_{column}" for kind, other in OTHER_KIND.items()}
        for column in ("key", "limit")
    )
    other_key["concurrency"] = RATE_KEY
    of_the_head = ", ".join(_by_kind(gates, column) for column in (_LIMITS, other_key, other_limit))
    select = f"""
        SELECT head.*, {_by_kind(gates, _USED)}, {_by_kind(gates, on_their_way)}, {_by_kind(gates, opens_at)} FROM (
            SELECT priority, {of_the_head} FROM jobmaster_job WHERE {BLOCKED} AND {condition} {IN_ORDER} LIMIT 1
        ) AS head"""
    found = {}
    for gate, (priority, limit, key, its_limit, used, coming, opens) in _one_for_each(query, gates, select).items():
        other = key and Gate(OTHER_KIND[gate.kind], key)
        found[gate] = Front(priority, limit, used, coming, opens and query.moment(opens), other, its_limit)
    return found


_AS_ROWS = (
    """ROWS FROM (json_array_elements_text(%s::json), json_array_elements_text(%s::json)) AS given(which, seconds)"""
)
_AT = "%s::timestamptz + seconds::float8 * interval '1 second'"


def insert_rate_uses(db: str, cluster: str, now: datetime, uses: Sequence[tuple[str, float]]) -> list[int]:
    """Each is a key, and the seconds from `now` until it expires. Returns their ids."""
    insert = "INSERT INTO jobmaster_rateuse (cluster, key, expires_at)"
    with connections[db].cursor() as cursor:
        if dialects.of(db).has_job_statements:
            sql = f"{insert} SELECT %s, which, {_AT} FROM {_AS_ROWS} RETURNING id"
            return [pk for (pk,) in cursor.execute(sql, [cluster, now, *map(json.dumps, zip(*uses, strict=True))])]
        sql = f"{insert} VALUES (%s, %s, %s)"
        return [cursor.execute(sql, [cluster, key, _after(db, now, seconds)]).lastrowid for key, seconds in uses]


def shorten_rate_uses(db: str, now: datetime, uses: Sequence[tuple[int, float]]) -> None:
    """Each is an id, and the seconds from `now` until it expires at the latest."""
    with connections[db].cursor() as cursor:
        if dialects.of(db).has_job_statements:
            cursor.execute(
                f"""UPDATE jobmaster_rateuse SET expires_at = least(expires_at, {_AT}) FROM {_AS_ROWS}
                WHERE id BETWEEN which::bigint AND which::bigint""",
                [now, *map(json.dumps, zip(*uses, strict=True))],
            )
        else:
            cursor.executemany(
                "UPDATE jobmaster_rateuse SET expires_at = min(expires_at, %s) WHERE id = %s",
                [(_after(db, now, seconds), pk) for pk, seconds in uses],
            )


def _after(db: str, now: datetime, seconds: float) -> Any:
    return connections[db].ops.adapt_datetimefield_value(now + timedelta(seconds=seconds))
