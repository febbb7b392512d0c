"""Storing how attempts ended. Only the current claim can do so, and saying it twice changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from uuid import UUID

from jobmaster.exceptions import JobMasterError
from jobmaster.models import Failure, Job, Log
from jobmaster.store.cluster import catalog, tallies
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import job_rows, notifications
from jobmaster.store.db.job_rows import Columns
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.transactions import BATCH, atomic, is_postgresql, skipping_locked, table
from jobmaster.store.jobs import dependencies, plain_successes, transitions
from jobmaster.store.jobs.claim import lock_current, still_claimed
from jobmaster.store.jobs.progress import Timeline, new_logs
from jobmaster.store.jobs.recipes import Recipe
from jobmaster.store.limits import keys, waitlist
from jobmaster.values import payload
from jobmaster.values.attempts import Claim, Ending
from jobmaster.values.ids import new_id_block
from jobmaster.values.priority import Priority
from jobmaster.values.spec import ANY_ARGUMENTS, JobSpec

_FIELDS = (*transitions.FIELDS, *keys.FIELDS, "log_lines", "on_failure", "worker_id")


@dataclass
class Settlement:
    # What became of each claim's job: its status, and when it runs again if it does.
    stored: dict[Claim, tuple[str, datetime | None]] = field(default_factory=dict)
    # Somebody holds these jobs' rows; say it again later. A claim in neither list was void.
    locked: list[Claim] = field(default_factory=list)


def settle(cluster: ClusterConfig, claims: Sequence[Claim]) -> Settlement:
    db, settlement = cluster.database, Settlement()
    with atomic(db):
        timeline = Timeline.of(db)
        if is_postgresql(db) and (plain := [claim for claim in claims if plain_successes.is_plain(claim)]):
            stored = plain_successes.settle(cluster, plain, timeline)
            settlement.stored = dict.fromkeys(stored, ("succeeded", None))
        if unstarted := [claim for claim in claims if claim.ending == Ending.UNSTARTED and not claim.job.limited]:
            settlement.stored |= dict.fromkeys(_give_back(cluster, unstarted), ("queued", None))
        if rest := [claim for claim in claims if claim not in settlement.stored]:
            settlement.stored |= settle_portably(cluster, rest, timeline)
        if rest := [claim for claim in rest if claim not in settlement.stored]:
            held = {(str(pk), str(token)) for pk, token in still_claimed(db, rest).values_list("pk", "claim")}
            settlement.locked = [claim for claim in rest if (claim.job.id, claim.token) in held]
    return settlement


def _give_back(cluster: ClusterConfig, claims: list[Claim]) -> list[Claim]:
    """A short cut for jobs that only sat in a buffer. They come by the hundred, and others are waiting for them."""
    db = cluster.database
    untouched = skipping_locked(still_claimed(db, claims)).filter(cancel_requested=False)
    rows = {
        (str(pk), str(token))
        for pk, token, status in untouched.values_list("pk", "claim", "status")
        if status == "claimed"
    }
    given = [claim for claim in claims if (claim.job.id, claim.token) in rows]
    if given:
        table(Job, db).filter(pk__in=[claim.job.id for claim in given]).update(status=Job.Status.QUEUED, claim=None)
        notifications.send(db, cluster.name, Hint(Topic.BUCKETS))
    return given


def settle_portably(
    cluster: ClusterConfig, claims: Sequence[Claim], timeline: Timeline, **also: object
) -> dict[Claim, tuple[str, datetime | None]]:
    """Call in a transaction. `also` are columns to set on every job."""
    db = cluster.database
    current = lock_current(db, claims, _FIELDS)
    changes: dict[UUID, Columns] = {}
    logs = []
    for claim, job in current:
        changes[job.pk] = transitions.next_state(cluster, job, claim, timeline) | also
        if claim.ending not in (*Ending.NEVER_STARTED, Ending.LOST):
            logged = new_logs(cluster, claim, job.log_lines, timeline)
            logs += logged
            progress = claim.progress and payload.json_text(claim.progress)
            changes[job.pk] |= {"log_lines": job.log_lines + len(logged), "progress": progress}
    job_rows.update(db, changes)
    statuses = [(claim, job, changes[job.pk]["status"]) for claim, job in current]
    table(Log, db).bulk_create(logs, batch_size=BATCH)
    table(Failure, db).bulk_create(
        _failure(claim, job, timeline)
        for claim, job in current
        if claim.ending not in (Ending.SUCCEEDED, *Ending.NEVER_STARTED)
    )
    tallies.record(db, timeline.now, filter(None, (_entry(cluster, claim, status) for claim, _, status in statuses)))
    _enqueue_failure_handlers(cluster, [job for _, job, status in statuses if status == "failed" and job.on_failure])
    waitlist.advance(cluster, {gate for _, job in current for gate in keys.gates_of(job) if gate.kind != keys.RATE})
    dependencies.parents_finished(db, [job.pk for _, job, status in statuses if status in Job.FINISHED])
    if any(status == "queued" for _, _, status in statuses):
        notifications.send(db, cluster.name, Hint(Topic.BUCKETS))
    return {claim: (status, changes[job.pk].get("run_after")) for claim, job, status in statuses}


def _failure(claim: Claim, job: Job, timeline: Timeline) -> Failure:
    return Failure(
        job_id=job.pk,
        attempt=claim.job.attempt,
        kind=Ending.ERROR if claim.ending == Ending.FATAL else claim.ending,
        error=claim.error,
        traceback=claim.traceback,
        worker_id=job.worker_id,
        started_at=timeline.at(claim.started_at),
        finished_at=timeline.at(claim.finished_at),
    )


def _entry(cluster: ClusterConfig, claim: Claim, status: str) -> tallies.Entry | None:
    if status not in Job.FINISHED and claim.ending not in Ending.SPEND_A_RETRY:
        return None
    is_timed = claim.ending not in (*Ending.NEVER_STARTED, Ending.LOST)
    times = (claim.finished_at - claim.started_at, claim.waited) if is_timed else None
    return tallies.Entry(cluster.name, claim.job.name, status if status in Job.FINISHED else tallies.RETRIED, times)


def _enqueue_failure_handlers(cluster: ClusterConfig, failed: list[Job]) -> None:
    """One that cannot be enqueued as defined is enqueued plainly: it must not keep the failure from being stored."""
    for job in failed:
        spec = catalog.find_or_assume(str(job.on_failure))
        options = {name: value for name, value in spec.options.items() if name != "unique_key"}
        if options.get("priority") in cluster.disabled_priorities:
            options["priority"] = Priority.MEDIUM
        try:
            recipe = Recipe(spec, options, cluster)
            row = recipe.row(new_id_block(), [job.pk], {})
        except JobMasterError:
            recipe = Recipe(JobSpec(spec.name, {}, ANY_ARGUMENTS), {}, replace(cluster, max_message_bytes=-1))
            row = recipe.row(new_id_block(), [job.pk], {})
        job_rows.insert(cluster.database, recipe.shared, [row])
        notifications.send(cluster.database, cluster.name, recipe.hint)
