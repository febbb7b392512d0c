"""An atomic job's success and its tally, in one fenced statement that waits for the row."""

import json
from datetime import datetime

from django.db import connections

from jobmaster.models import Tally
from jobmaster.models.django_internals import quoted
from jobmaster.store.db.dialects.postgresql_attempts import SUCCESS_CHANGES
from jobmaster.store.db.dialects.postgresql_fence import LET_GO_IF_SILENT
from jobmaster.store.db.dialects.postgresql_jobs import current_time
from jobmaster.values.attempts import Claim, Hold
from jobmaster.values.payload import json_text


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
    SELECT finished_at, log_lines FROM done
"""


def succeed(hold: Hold, claim: Claim) -> tuple[datetime, int] | None:
    """When it has finished, and how many of its lines are stored. None if it is cancelled, or the claim is lost."""
    connection = connections[hold.database]
    micros = int((claim.finished_at - claim.started_at) * 1e6)
    values = [micros, claim.progress and json_text(claim.progress), claim.result, hold.job_id, hold.token]
    sql = quoted(hold.database, _SUCCEED.format(now=current_time()), values)
    with connection.cursor() as cursor:
        found: tuple[datetime, int] | None = cursor.execute(f"{sql}; {LET_GO_IF_SILENT}").fetchone()
    return found
