"""Finding the jobs whose turn it is, among those that are queued under a key or blocked behind a limit.

No table lists the keys. A search steps through the index from key to key, however many jobs each has.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from jobmaster.store.db.dialects.for_each import Query
from jobmaster.store.db.dialects.postgresql_jobs import IS_NOT_LEFT_TO_ITS_CALLERS
from jobmaster.store.db.job_columns import sql_names
from jobmaster.values.attempts import Claimant


class Candidate(NamedTuple):
    """What decides whether a waiting job may go."""

    id: str
    lane: str
    priority: int
    # As the database gives it, and good only for comparing.
    run_after: Any
    turn: int
    fair_key: str
    gates_passed: int
    singleton_key: str | None
    concurrency_key: str | None
    concurrency_limit: int
    rate_key: str | None
    rate_limit: int
    # In microseconds on SQLite.
    rate_period: timedelta | int
    may_be_skipped: bool
    holds_its_singleton_key: bool
    is_wanted: bool


# A job that resumes has had its start, and goes on holding its singleton key meanwhile.
RATE_KEY = "CASE WHEN suspended_for IS NULL THEN rate_key END"
HOLDS_WHILE_SUSPENDED = "gates_passed > 0 AND suspended_for IS NOT NULL"
_WORKED_OUT = {
    "id": "CAST(id AS text)",
    "may_be_skipped": "coalesce(overlap = 'skip' AND attempts = 0 AND suspended_for IS NULL, false)",
    "holds_its_singleton_key": f"({HOLDS_WHILE_SUSPENDED})",
    "rate_key": f"{RATE_KEY} AS rate_key",
    "is_wanted": "{wanted}",
}
_COLUMNS = ", ".join(_WORKED_OUT.get(name, name) for name in Candidate._fields)


class Rota(NamedTuple):
    """Jobs that take turns by a column."""

    # Its rows, in terms of what is given for each search.
    rows: str
    column: str
    # What the first of the column's values is found by.
    lowest: str


class Turns(NamedTuple):
    # The first job of each key, then the second of each, and so on.
    jobs: list[Candidate]
    has_more: bool


def fitting(query: Query, claimant: Claimant) -> str:
    fits = query.is_among("name", claimant.names)
    if claimant.unfit_call_forms:
        # One that a gate has let through keeps its room there until a claim has marked it as unfit.
        is_unfit = query.is_among(sql_names("call_form"), claimant.unfit_call_forms)
        fits += f" AND NOT ({is_unfit} AND (unfit OR gates_passed = 0))"
    if claimant.shared_names:
        is_shared = f"({query.is_among('name', claimant.shared_names)} AND max_retries > 0 AND NOT runs_alone)"
        fits += f" AND {'' if claimant.takes_shared else 'NOT '}{is_shared}"
    return fits + " AND schedule_id IS NULL" * (not claimant.runs_occurrences)


def is_in_an_open_lane(lane: str = "lane") -> str:
    return f"{lane} NOT IN (SELECT name FROM jobmaster_lane WHERE cluster = %(cluster)s AND paused)"


def served(query: Query, workers: Collection[tuple[Collection[str], Collection[str]]]) -> str:
    """That one of the workers, which are given as their lanes and their job names, could run a job now."""
    each = [
        query.is_among("name", names) + ("" if "*" in lanes else f" AND {query.is_among('lane', lanes)}")
        for lanes, names in workers
    ]
    return f"({' OR '.join(each)}) AND {is_in_an_open_lane()}"


def queued(query: Query, claimant: Claimant) -> Rota:
    """The due jobs of a bucket, for `given.priority`."""
    rows = f"""status = 'queued' AND cluster = %(cluster)s AND lane = %(lane)s AND priority = given.priority
        AND run_after <= %(now)s AND {fitting(query, claimant)} AND {is_in_an_open_lane("%(lane)s")}"""
    return Rota(rows + f" AND {IS_NOT_LEFT_TO_ITS_CALLERS}" * query.is_postgresql, "turn", "> 0")


BLOCKED = "status = 'blocked' AND cluster = %(cluster)s AND blocked_on = given.kind AND blocked_key = given.key"


def blocked(condition: str) -> Rota:
    """A waitlist's jobs, for `given.kind`, `given.key` and `given.priority`."""
    return Rota(f"{BLOCKED} AND priority = given.priority AND {condition}", "fair_key", ">= ''")


def _ring(query: Query, rota: Rota) -> str:
    """Up to `given.most` of the column's values: those after `given.after`, and then round from the lowest."""

    def first(condition: str) -> str:
        return f"""(SELECT {rota.column} FROM jobmaster_job WHERE {rota.rows} AND {rota.column} {condition}
            ORDER BY {rota.column}, run_after, id LIMIT 1{query.skip_locked})"""

    def following(value: str) -> str:
        return f"coalesce({first(f'> {value}')}, {first(rota.lowest)})"

    is_new = "whose IS NOT NULL AND (step = 1 OR whose <> began_with)"
    return f"""
        WITH RECURSIVE ring(whose, began_with, step) AS (
            SELECT whose, whose, 1 FROM (SELECT {following("given.after")} AS whose LIMIT 1) AS beginning
            UNION ALL
            SELECT {following("ring.whose")}, began_with, step + 1 FROM ring WHERE step < given.most AND {is_new}
        )
        SELECT whose FROM ring WHERE {is_new}"""


def first_of_each(
    query: Query, rota: Rota, given: Sequence[Mapping[str, Any]], wanted: str = "true"
) -> list[list[Candidate]]:
    """The first `given.most` jobs whose column is `given.whose`, locked."""
    select = f"""SELECT {_COLUMNS.replace("{wanted}", wanted)} FROM jobmaster_job
        WHERE {rota.rows} AND {rota.column} = given.whose
        ORDER BY run_after, jobmaster_job.id LIMIT given.most{query.skip_locked}"""
    new = tuple.__new__
    return [[new(Candidate, row) for row in rows] for rows in query.for_each(given, select)]


def take_turns(query: Query, rota: Rota, given: Sequence[Mapping[str, Any]], wanted: str = "true") -> list[Turns]:
    """For each search, up to `given.most` jobs, locked, from the keys that come after `given.after`."""
    rings = [list(dict.fromkeys(rows)) for rows in query.for_each(given, _ring(query, rota))]
    depths = [math.ceil(search["most"] / (len(ring) or 1)) for search, ring in zip(given, rings, strict=True)]
    keys = [
        {name: value for name, value in search.items() if name != "after"} | {"whose": whose, "most": depth}
        for search, ring, depth in zip(given, rings, depths, strict=True)
        for (whose,) in ring
    ]
    found, turns = iter(first_of_each(query, rota, keys, wanted)), []
    for search, ring, depth in zip(given, rings, depths, strict=True):
        by_key = [next(found) for _ in ring]
        jobs = list(filter(None, chain.from_iterable(zip_longest(*by_key))))
        has_more = len(jobs) > search["most"] or any(len(own) == depth for own in by_key)
        turns.append(Turns(jobs[: search["most"]], has_more))
    return turns


def period_of(job: Candidate) -> timedelta:
    return job.rate_period if isinstance(job.rate_period, timedelta) else timedelta(microseconds=job.rate_period)


def query(db: str, cluster: str, now: datetime, lane: str = "", lead: timedelta = timedelta(0)) -> Query:
    """Rates are counted as they will be after the `lead`."""
    return Query(db, cluster=cluster, now=now, rates_at=now + lead, lane=lane)
