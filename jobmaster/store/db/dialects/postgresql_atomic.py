"""An atomic job's success and its tally, in one fenced statement that waits for the row."""

import json
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from django.db import DataError
from django.db.backends.base.base import BaseDatabaseWrapper

from jobmaster.models import Tally
from jobmaster.store.db.dialects import postgresql_plans
from jobmaster.store.db.dialects.postgresql_attempts import SUCCESS_CHANGES
from jobmaster.store.db.dialects.postgresql_fence import LET_GO_IF_SILENT
from jobmaster.store.db.dialects.postgresql_jobs import current_time
from jobmaster.values.attempts import Claim
from jobmaster.values.payload import json_text

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_REFUSAL = "jobmaster: cancelled or taken over, rows: "


def _summary(seconds: str) -> str:
    empty, bounds = json.dumps([0] * (len(Tally.HISTOGRAM_BOUNDS) + 1)), list(Tally.HISTOGRAM_BOUNDS)
    place = f"width_bucket({seconds}, ARRAY{bounds}::float8[])"
    return f"{seconds}, {seconds}, jsonb_set('{empty}', ARRAY[{place}::text], '1')"


_SUCCEED = f"""
    WITH done AS (
        UPDATE jobmaster_job AS job SET {SUCCESS_CHANGES.replace("%(now)s", "{now}")}
        FROM (VALUES (%s::bigint, 0, 0, %s::jsonb, %s::jsonb)) AS given(started, finished, lines, progress, result)
        WHERE id = %s AND claim = %s AND NOT cancel_requested
        RETURNING cluster, name, finished_at, log_lines, date_part('epoch', finished_at - started_at) AS ran,
            greatest(0, date_part('epoch', started_at - greatest(run_after, created_at))) AS waited
    ), counted AS (
        INSERT INTO jobmaster_tally (at, span, cluster, name, outcome, count,
            run_seconds, longest_run, run_histogram, wait_seconds, longest_wait, wait_histogram)
        SELECT finished_at, 0, cluster, name, 'succeeded', 1, {_summary("ran")}, {_summary("waited")} FROM done
    )
    SELECT (extract(epoch FROM max(finished_at)) * 1e6)::bigint, max(log_lines),
        CASE WHEN count(*) = 0 THEN ('{_REFUSAL}' || count(*))::int END
    FROM done
"""


def succeed(connection: BaseDatabaseWrapper, claim: Claim, *, commits: bool) -> tuple[datetime, int] | None:
    """When it has finished, and how many of its lines are stored. None if it is cancelled, or the claim is lost.

    Then the statement fails, so that a COMMIT can go in the same message and save a round trip.
    """
    progress = json_text(claim.progress) if claim.progress else None
    values: list[str | int | None] = [
        run_time(claim) // _MICROSECOND,
        progress,
        claim.result,
        claim.job.id,
        claim.token,
    ]
    then = "COMMIT" if commits else LET_GO_IF_SILENT
    try:
        found: Any = postgresql_plans.execute(connection, _statement(current_time()), values, then)
    except DataError as error:
        if _REFUSAL in str(error):
            return None
        raise
    return _EPOCH + int(found.get_value(0, 0)) * _MICROSECOND, int(found.get_value(0, 1))


def run_time(claim: Claim) -> timedelta:
    """Exactly as it is stored."""
    return timedelta(seconds=claim.finished_at - claim.started_at)


@lru_cache(maxsize=8)
def _statement(now: str) -> str:
    return _SUCCEED.format(now=now)
