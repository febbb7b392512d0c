"""Merging fresh tallies in the database. Each atomic job leaves one, and loading it would cost as much as the job."""

from django.db import connections

from jobmaster.models import Tally

_MOST_MERGED = 5000


def _sums(kind: str) -> str:
    places = range(len(Tally.HISTOGRAM_BOUNDS) + 1)
    counts = ", ".join(f"coalesce(sum(({kind}_histogram -> {place})::bigint), 0)" for place in places)
    return f"sum({kind}_seconds), max(longest_{kind}), jsonb_build_array({counts})"


_MERGE = f"""
    WITH fresh AS (
        DELETE FROM jobmaster_tally WHERE id = ANY(ARRAY(
            SELECT id FROM jobmaster_tally WHERE cluster = %s AND span = 0 ORDER BY at LIMIT {_MOST_MERGED}))
        RETURNING *
    )
    INSERT INTO jobmaster_tally (at, span, cluster, name, outcome, count,
        run_seconds, longest_run, run_histogram, wait_seconds, longest_wait, wait_histogram)
    SELECT min(at), 0, cluster, name, outcome, sum(count), {_sums("run")}, {_sums("wait")}
    FROM fresh GROUP BY date_trunc('minute', at, 'UTC'), cluster, name, outcome
"""


def merge_oldest(db: str, cluster: str) -> None:
    """Into one fresh row for each minute, name and outcome. The caller holds the cluster's lock on tallies."""
    with connections[db].cursor() as cursor:
        cursor.execute(_MERGE, [cluster])
