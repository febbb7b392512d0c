"""What a worker says of its claims, each in one statement for a whole batch: starts, news, successes and log lines.

An update locks its rows first, passing over those that others hold, and then finds them by `ctid`, which saves a second
search of the index. A `ctid` is unique only within one partition, so it checks each row's id and token again. Most
successes take a shorter way, `_SUCCEED_UNTOUCHED`.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import connections

from jobmaster.models import Job
from jobmaster.store.db.dialects import postgresql_prepared
from jobmaster.store.db.dialects.postgresql_jobs import current_time
from jobmaster.values.attempts import Claim, LogLine
from jobmaster.values.payload import json_text

Status = Job.Status


# Jobs wait for this statement a few at a time, so it is the one that is quickest to plan.
_HAS_ITS_TOKEN = "claim = ({tokens}::uuid[])[array_position({ids}::uuid[], id)]"
_START = f"""
    UPDATE jobmaster_job
    SET status = '{Status.RUNNING}', attempts = attempts + 1, started_at = {{now}}, progress = NULL, error = ''
    WHERE {_HAS_ITS_TOKEN} AND NOT cancel_requested AND status <> '{Status.RUNNING}' AND ctid = ANY(ARRAY(
        SELECT ctid FROM jobmaster_job WHERE id = ANY((SELECT {{ids}}::uuid[])::uuid[]) AND {_HAS_ITS_TOKEN}
            AND (expires_at IS NULL OR started_at IS NOT NULL OR expires_at > {{now}})
        FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id::text
"""


def start(db: str, claims: Sequence[Claim]) -> list[Claim]:
    """For jobs with no limit to check. A repeat finds the job running, and starts nothing.

    Of two claims of one job, it tries only the last.
    """
    connection, (sql, values) = connections[db], start_to_prepare(claims)
    rows = postgresql_prepared.first_column(connection, sql, values)
    if rows is None:
        with connection.cursor() as cursor:
            sql = _START.format(now=current_time(), ids="%(ids)s", tokens="%(tokens)s")
            cursor.execute(sql, {"ids": values[0], "tokens": values[1]})
            rows = [pk for (pk,) in cursor.fetchall()]
    return started(claims, rows)


def start_to_prepare(claims: Sequence[Claim]) -> tuple[str, list[str]]:
    tokens = {claim.job.id: claim.token for claim in claims}
    return _START.format(now=current_time(), ids="$1", tokens="$2"), [_array(tokens), _array(tokens.values())]


def started(claims: Sequence[Claim], ids: Iterable[str]) -> list[Claim]:
    """From the ids that the statement has returned."""
    by_id = {claim.job.id: claim for claim in claims}
    chosen = {by_id[pk] for pk in ids}
    return [claim for claim in claims if claim in chosen]


def _array(values: Iterable[str]) -> str:
    return "{" + ",".join(values) + "}"


# The fence: the job still has the claim's token.
_IS_OWN = "job.id = given.id AND job.claim = given.token"


def _given(columns: dict[str, str]) -> str:
    """A row for each claim, with its position. `columns` are the types of what is given beside its id and token."""
    # One delimited text for each column is far cheaper to send than an array. JSON escapes the delimiter.
    types = {"id": "uuid", "token_number": "int", **columns}
    arrays = ", ".join(f"(SELECT string_to_array(%({name})s, E'\\x1f', '')::{types[name]}[])" for name in types)
    # The planner cannot count these rows, and the condition has it expect one. So it looks each job up by its key,
    # whatever the table's statistics say.
    return f"""(
        SELECT *, (SELECT %(tokens)s::uuid[])[token_number] AS token
        FROM unnest({arrays}) WITH ORDINALITY AS given({", ".join(types)}, position) WHERE position + 0 = position
    ) AS given"""


def _update_own(columns: dict[str, str], changes: str, lock: str = "NO KEY UPDATE") -> str:
    """It returns each claim's position, and its job's lines so far."""
    return f"""
        WITH locked AS MATERIALIZED (
            SELECT given.*, own.ctid AS place, own.log_lines AS had
            FROM {_given(columns)}, LATERAL (
                SELECT ctid, log_lines FROM jobmaster_job AS job WHERE {_IS_OWN} FOR {lock} SKIP LOCKED
            ) AS own
        )
        UPDATE jobmaster_job AS job SET {changes}
        FROM locked AS given WHERE job.ctid = given.place AND ({_IS_OWN}) IS TRUE
        RETURNING position, had
    """


def _at(microseconds_ago: str) -> str:
    return f"%(now)s::timestamptz - {microseconds_ago} * interval '1 microsecond'"


_NEWS_COLUMNS = {"started": "bigint", "lines": "int", "progress": "jsonb"}
_NEWS_CHANGES = f"""
    attempts = attempts + (status = '{Status.CLAIMED}')::int, started_at = {_at("started")},
    log_lines = greatest(log_lines, lines), progress = given.progress"""
# With the strongest lock, so that `postgresql_fence.keep_news_away` needs only the weakest.
_NEWS = _update_own(_NEWS_COLUMNS, f"{_NEWS_CHANGES}, status = '{Status.RUNNING}'", lock="UPDATE")
_SUCCESS_COLUMNS = _NEWS_COLUMNS | {"finished": "bigint", "result": "jsonb"}
SUCCESS_CHANGES = f"""
    {_NEWS_CHANGES}, status = '{Status.SUCCEEDED}', finished_at = {_at("finished")}, result = given.result,
    claim = NULL, slot_held_until = NULL, cancel_requested = false, error = '', unfit = false,
    absorbs_duplicates = false"""
_SUCCEED = _update_own(_SUCCESS_COLUMNS, SUCCESS_CHANGES)
# Locking first is a tenth of the cost, and is left out for a row that no other transaction has locked since it was
# written. One that is locked in the microsecond before its update is waited for, but no longer than `lock_timeout`.
_SUCCEED_UNTOUCHED = f"""
    UPDATE jobmaster_job AS job SET {SUCCESS_CHANGES}
    FROM {_given(_SUCCESS_COLUMNS)} WHERE {_IS_OWN} AND (job.xmax = job.xmin OR job.xmax = 0)
    RETURNING position, job.log_lines
"""


def _column(values: Iterable[str]) -> str:
    """Blank for a NULL. If all are, so is the whole: `unnest` fills a short array up."""
    return "\x1f".join(values).rstrip("\x1f")


def _ago(here: float, moments: list[float]) -> str:
    return ("%d\x1f" * len(moments))[:-1] % tuple([(here - moment) * 1e6 for moment in moments])


def _tell(db: str, sql: str, claims: Sequence[Claim], now: datetime, here: float, **more: str) -> dict[Claim, int]:
    numbers = {token: str(number) for number, token in enumerate({claim.token for claim in claims}, 1)}
    values: dict[str, Any] = {
        "now": now,
        "tokens": _array(numbers),
        "id": _column([claim.job.id for claim in claims]),
        "token_number": _column([numbers[claim.token] for claim in claims]),
        "started": _ago(here, [claim.started_at for claim in claims]),
        "lines": _column([str(c.job.log_lines + len(c.logs)) if c.logs else "" for c in claims]),
        "progress": _column([json_text(claim.progress) if claim.progress else "" for claim in claims]),
    }
    with connections[db].cursor() as cursor:
        cursor.execute(sql, values | more)
        return {claims[position - 1]: had for position, had in cursor.fetchall()}


def store_news(db: str, claims: Sequence[Claim], now: datetime, here: float) -> dict[Claim, int]:
    """The claims that were stored, each with how many lines its job had. The caller inserts the rest.

    `here` is `now` on the host's clock.
    """
    return _tell(db, _NEWS, claims, now, here)


def succeed(db: str, claims: Sequence[Claim], now: datetime, here: float) -> dict[Claim, int]:
    """As `store_news`."""
    stored = _succeed(db, _SUCCEED_UNTOUCHED, [claim for claim in claims if not claim.logs], now, here)
    if len(stored) < len(claims):
        stored |= _succeed(db, _SUCCEED, [claim for claim in claims if claim not in stored], now, here)
    return stored


def _succeed(db: str, sql: str, claims: Sequence[Claim], now: datetime, here: float) -> dict[Claim, int]:
    if not claims:
        return {}
    finished = _ago(here, [claim.finished_at for claim in claims])
    return _tell(db, sql, claims, now, here, finished=finished, result=_column([c.result or "" for c in claims]))


_INSERT_LINES = f"""
    INSERT INTO jobmaster_log (cluster, job_id, attempt, created_at, level, logger, message)
    SELECT %(cluster)s, job_id::uuid, attempt::bigint, {_at("logged::bigint")}, level::int, logger, message
    FROM ROWS FROM (
        string_to_table(%(job_id)s, E'\\x1f'), string_to_table(%(attempt)s, E'\\x1f'),
        string_to_table(%(logged)s, E'\\x1f'), string_to_table(%(level)s, E'\\x1f'),
        json_array_elements_text(%(logger)s), json_array_elements_text(%(message)s)
    ) AS line(job_id, attempt, logged, level, logger, message)
"""


def insert_lines(db: str, cluster: str, lines: Sequence[tuple[Claim, LogLine]], now: datetime, here: float) -> None:
    values: dict[str, Any] = {
        "now": now,
        "cluster": cluster,
        "job_id": _column([claim.job.id for claim, _ in lines]),
        "attempt": _column([str(claim.job.attempt) for claim, _ in lines]),
        "logged": _ago(here, [line.at for _, line in lines]),
        "level": _column([f"{line.level:d}" for _, line in lines]),
        "logger": json_text([line.logger for _, line in lines]),
        "message": json_text([line.message for _, line in lines]),
    }
    with connections[db].cursor() as cursor:
        cursor.execute(_INSERT_LINES, values)


_ANY_IS_PENDING = "SELECT pending FROM jobmaster_dependency WHERE pending ORDER BY id LIMIT 1"
_AWAITED = """
    SELECT parent FROM unnest(string_to_array(%s, ',')::uuid[]) AS parent
    WHERE (SELECT true FROM jobmaster_dependency WHERE parent_id = parent AND pending LIMIT 1)
"""


def awaited(db: str, claims: Iterable[Claim]) -> list[UUID]:
    """The ids of those of their jobs for which a dependant waits. Mostly no link is pending at all."""
    with connections[db].cursor() as cursor:
        if not cursor.execute(_ANY_IS_PENDING).fetchone():
            return []
        cursor.execute(_AWAITED, [",".join([claim.job.id for claim in claims])])
        return [pk for (pk,) in cursor.fetchall()]
