"""Settling on PostgreSQL for the common case: a success with no limit, log or progress to store."""

from django.db import connections

from jobmaster.store.cluster import tallies
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.jobs import dependencies
from jobmaster.store.jobs.progress import Timeline
from jobmaster.values.attempts import Claim, Ending


def is_plain(claim: Claim) -> bool:
    return claim.ending == Ending.SUCCEEDED and not (claim.job.limited or claim.logs or claim.progress or claim.error)


# Each job looks its own values up in one JSON object. A join would leave the plan to the table's statistics.
_SUCCEED = """
    UPDATE jobmaster_job SET
        status = 'succeeded', claim = NULL, cancel_requested = false, error = '', progress = NULL,
        attempts = attempts + (status = 'claimed')::int,
        (started_at, finished_at, result) = (
            SELECT %s::timestamptz - (own -> 0)::bigint * interval '1 microsecond',
                %s::timestamptz - (own -> 1)::bigint * interval '1 microsecond', own -> 2
            FROM (SELECT %s::jsonb -> id::text OFFSET 0) AS outcome(own))
    WHERE ctid = ANY({fenced})
    RETURNING id::text, (SELECT pending FROM jobmaster_dependency WHERE pending ORDER BY id LIMIT 1) IS NOT NULL
        AND (SELECT true FROM jobmaster_dependency WHERE parent_id = jobmaster_job.id AND pending LIMIT 1)
"""
_FENCED = (
    "ARRAY(SELECT ctid FROM jobmaster_job WHERE id = ANY(%s::uuid[]) AND claim = %s FOR NO KEY UPDATE SKIP LOCKED)"
)


def settle(cluster: ClusterConfig, claims: list[Claim], timeline: Timeline) -> list[Claim]:
    """Call in a transaction. Returns the claims that were stored. Of two claims of one job, it tries only the last."""
    by_id, here = {claim.job.id: claim for claim in claims}, timeline.monotonic
    by_token: dict[str, list[str]] = {}
    for pk, claim in by_id.items():
        by_token.setdefault(claim.token, []).append(pk)
    outcomes = ",".join(
        [
            f'"{pk}":[{int((here - c.started_at) * 1e6)},{int((here - c.finished_at) * 1e6)}'
            + ("]" if c.result is None else f",{c.result}]")
            for pk, c in by_id.items()
        ]
    )
    fences = [value for token, ids in by_token.items() for value in ("{" + ",".join(ids) + "}", token)]
    with connections[cluster.database].cursor() as cursor:
        cursor.execute(
            _SUCCEED.format(fenced=" || ".join([_FENCED] * len(by_token))),
            [timeline.now, timeline.now, f"{{{outcomes}}}", *fences],
        )
        rows = cursor.fetchall()
    stored = [by_id[pk] for pk, _ in rows]
    times: dict[str, list[tallies.Times]] = {}
    for claim in stored:
        times.setdefault(claim.job.name, []).append((claim.finished_at - claim.started_at, claim.waited))
    alike = {(cluster.name, name, "succeeded"): pairs for name, pairs in times.items()}
    tallies.record_alike(cluster.database, timeline.now, alike)
    dependencies.parents_finished(cluster.database, [pk for pk, has_dependants in rows if has_dependants])
    return stored
