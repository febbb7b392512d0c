"""Settling on PostgreSQL for the common case: a success with no limit, log or progress to store."""

from django.db import connections

from jobmaster.attempts import Claim, Ending
from jobmaster.models import Tally
from jobmaster.store import dependencies, tallies
from jobmaster.store.clusters import ClusterConfig
from jobmaster.store.database import table
from jobmaster.store.progress import Timeline


def is_plain(claim: Claim) -> bool:
    return claim.ending == Ending.SUCCEEDED and not (claim.job.limited or claim.logs or claim.progress or claim.error)


# Each job looks its own values up in one JSON object. A join would leave the plan to the table's statistics.
_SUCCEED = """
    UPDATE jobmaster_job SET
        status = 'succeeded', claim = NULL, cancel_requested = false, error = '', progress = NULL,
        attempts = attempts + (status = 'claimed')::int,
        (started_at, finished_at, result) = (
            SELECT %(now)s::timestamptz - (own -> 0)::bigint * interval '1 microsecond',
                %(now)s::timestamptz - (own -> 1)::bigint * interval '1 microsecond', own -> 2
            FROM (SELECT %(outcomes)s::jsonb -> id::text OFFSET 0) AS outcome(own))
    WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM jobmaster_job WHERE id = ANY(%(ids)s::uuid[]) AND claim = %(token)s::uuid
        FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id::text, (SELECT pending FROM jobmaster_dependency WHERE pending ORDER BY id LIMIT 1) IS NOT NULL
        AND (SELECT true FROM jobmaster_dependency WHERE parent_id = jobmaster_job.id AND pending LIMIT 1)
"""


def settle(cluster: ClusterConfig, claims: list[Claim], timeline: Timeline) -> list[Claim]:
    """One statement for each token. Call in a transaction; returns the claims that were stored."""
    by_token: dict[str, dict[str, Claim]] = {}
    for claim in claims:
        by_token.setdefault(claim.token, {})[claim.job.id] = claim
    stored, parents, here = [], [], timeline.monotonic
    with connections[cluster.database].cursor() as cursor:
        for token, by_id in by_token.items():
            outcomes = ",".join(
                [
                    f'"{pk}":[{int((here - c.started_at) * 1e6)},{int((here - c.finished_at) * 1e6)}'
                    + ("]" if c.result is None else f",{c.result}]")
                    for pk, c in by_id.items()
                ]
            )
            ids = "{" + ",".join(by_id) + "}"
            cursor.execute(_SUCCEED, {"now": timeline.now, "outcomes": f"{{{outcomes}}}", "ids": ids, "token": token})
            rows = cursor.fetchall()
            stored += [by_id[pk] for pk, _ in rows]
            parents += [pk for pk, has_dependants in rows if has_dependants]
    times: dict[str, list[tuple[float, float] | None]] = {}
    for claim in stored:
        times.setdefault(claim.job.name, []).append((claim.finished_at - claim.started_at, claim.waited))
    table(Tally, cluster.database).bulk_create(
        tallies.summarise(cluster.name, name, "succeeded", timeline.now, pairs) for name, pairs in times.items()
    )
    dependencies.parents_finished(cluster.database, parents)
    return stored
