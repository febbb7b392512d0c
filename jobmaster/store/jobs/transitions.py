"""The one function that turns the end of an attempt into a job's next state."""

import json
from datetime import datetime, timedelta

from jobmaster.models import Job
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.jobs.progress import Timeline
from jobmaster.store.jobs.suspension import NOT_SUSPENDED, Wait
from jobmaster.values import backoff
from jobmaster.values.attempts import Claim, Ending

Status = Job.Status

FIELDS = (
    *("status", "run_after", "attempts", "retries_used", "max_retries", "retry_delay", "cancel_requested"),
    *("singleton_key", "suspended_for"),
)
CANCELLED = "Cancelled."


def next_state(cluster: ClusterConfig, job: Job, claim: Claim, timeline: Timeline, wait: Wait | None = None) -> Columns:
    """`wait` is what a job that has suspended itself at a step waits for."""
    changes: Columns = {"claim": None, "slot_held_until": None, "cancel_requested": False}
    ending, ended_at = claim.ending, timeline.at(claim.finished_at)
    if ending not in Ending.NEVER_STARTED:
        changes |= {"attempts": claim.job.attempt, "started_at": timeline.at(claim.started_at), "error": claim.error}
        changes |= {"unfit": False, "absorbs_duplicates": False} | (NOT_SUSPENDED if job.suspended_for else {})
    else:
        # Undoes a start that was recorded, and then did not happen.
        changes["attempts"] = claim.job.attempt - 1
        changes |= {} if changes["attempts"] or job.suspended_for else {"started_at": None}
        changes |= {"error": claim.error, "unfit": True} if ending == Ending.UNFIT else {}
    # A job that has raised or snoozed has shown that it leaves its process alive.
    if claim.runs_alone or ending in (Ending.ERROR, Ending.FATAL, Ending.SNOOZED, Ending.SUSPENDED):
        changes["runs_alone"] = claim.runs_alone

    def finish(status: str, **more: object) -> Columns:
        return changes | {"status": status, "finished_at": ended_at} | more

    def wait_until(moment: datetime, **more: object) -> Columns:
        # Even in a migrating cluster: what is in its buckets drains there.
        is_far = moment - timeline.now > cluster.transient_threshold
        # With a new time it loses its place at its gates.
        more |= {"gates_passed": 0} if moment != job.run_after else {}
        return changes | {"status": Status.HELD if is_far else Status.QUEUED, "run_after": moment} | more

    if ending == Ending.SUCCEEDED:
        return finish(Status.SUCCEEDED, result=claim.result)
    if job.cancel_requested or ending == Ending.CANCELLED:
        return finish(Status.CANCELLED, error=CANCELLED)
    if ending in Ending.NEVER_STARTED:
        return wait_until(job.run_after)
    if ending == Ending.SNOOZED:
        return wait_until(ended_at + timedelta(seconds=claim.delay or 0), **_resubmitted(claim))
    if ending == Ending.SUSPENDED:
        changes |= {"attempts": claim.job.attempt - 1, "suspended_step": claim.result}
        if not wait:
            # It has handed over, and keeps its place in its bucket and at its gates. So it is due since `started_at`.
            return wait_until(job.run_after, suspended_for=Job.SuspendedFor.WORKER, started_at=ended_at)
        # It goes on holding its singleton key, which is the first gate.
        suspended = {"suspended_for": wait.reason, "gates_passed": int(bool(job.singleton_key))}
        if wait.until:
            # However short its waits are, it leaves a migrating cluster at the first.
            return wait_until(wait.until) | suspended | ({"status": Status.HELD} if cluster.is_migrating else {})
        return changes | suspended | {"status": Status.BLOCKED, "blocked_on": wait.reason}
    if ending == Ending.INTERRUPTED and job.max_retries:
        return wait_until(job.run_after)
    if ending in Ending.SPEND_A_RETRY and job.retries_used < job.max_retries:
        delay = backoff.retry_delay(job.retries_used, job.retry_delay) if claim.delay is None else claim.delay
        return wait_until(ended_at + timedelta(seconds=delay), retries_used=job.retries_used + 1)
    return finish(Status.FAILED)


def _resubmitted(claim: Claim) -> Columns:
    """A snooze's result is the new columns of a `Resubmit`."""
    columns: Columns = json.loads(claim.result or "{}")
    return columns | ({"timeout": timedelta(seconds=columns["timeout"])} if "timeout" in columns else {})
