"""What an action has really done to jobs, read from their rows afterwards, and those outcomes in words."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from uuid import UUID

from django.utils.translation import ngettext_lazy

from jobmaster.models import Job
from jobmaster.queries import wording
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.counted_jobs import IN_DOUBT, NOT_REACHED
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import table
from jobmaster.values.ids import new_id

Status = Job.Status

AS_ASKED = {
    "retried": ngettext_lazy("Retried %(count)s job.", "Retried %(count)s jobs.", "number"),
    "brought_forward": ngettext_lazy("Brought forward %(count)s job.", "Brought forward %(count)s jobs.", "number"),
    "cancelled": ngettext_lazy("Cancelled %(count)s job.", "Cancelled %(count)s jobs.", "number"),
    "released": ngettext_lazy("Released %(count)s job.", "Released %(count)s jobs.", "number"),
    "deleted": ngettext_lazy("Deleted %(count)s job.", "Deleted %(count)s jobs.", "number"),
    "archived": ngettext_lazy("Moved %(count)s job to the archive.", "Moved %(count)s jobs to the archive.", "number"),
    "enqueued": ngettext_lazy("Enqueued %(count)s job.", "Enqueued %(count)s jobs.", "number"),
}
WITH_A_CAVEAT = {
    "in_paused_lane": ngettext_lazy(
        "%(count)s job is queued, but will not run while its lane is paused.",
        "%(count)s jobs are queued, but will not run while their lanes are paused.",
        "number",
    ),
    "waits_for_parents": ngettext_lazy(
        "Retried %(count)s job, which waits for a job that it depends on.",
        "Retried %(count)s jobs, which wait for jobs that they depend on.",
        "number",
    ),
    "cancelled_again": ngettext_lazy(
        "%(count)s job was cancelled again at once, because a job that it depends on has not succeeded. "
        "Retry that one first.",
        "%(count)s jobs were cancelled again at once, because jobs that they depend on have not succeeded. "
        "Retry those first.",
        "number",
    ),
    "asked_to_stop": ngettext_lazy(
        "Asked %(count)s job that a worker holds to stop. It may yet succeed.",
        "Asked %(count)s jobs that workers hold to stop. They may yet succeed.",
        "number",
    ),
    "released_and_ended": ngettext_lazy(
        "Released %(count)s job, which has ended: it had no retry left, or was being cancelled.",
        "Released %(count)s jobs, which have ended: they had no retry left, or were being cancelled.",
        "number",
    ),
}
_NOT_DONE = {
    "absorbed": ngettext_lazy(
        "No new job was made: %(count)s job with the same key was there already.",
        "No new job was made: %(count)s jobs with the same keys were there already.",
        "number",
    ),
    "due_already": ngettext_lazy(
        "Passed over %(count)s job that was due already.", "Passed over %(count)s jobs that were due already.", "number"
    ),
    "kept": ngettext_lazy(
        "Kept %(count)s job that something depends on, refers to or is using.",
        "Kept %(count)s jobs that something depends on, refers to or is using.",
        "number",
    ),
    "gone": ngettext_lazy(
        "Passed over %(count)s job that has been purged or moved.",
        "Passed over %(count)s jobs that have been purged or moved.",
        "number",
    ),
    "changed": ngettext_lazy(
        "Passed over %(count)s job that has changed since it was counted.",
        "Passed over %(count)s jobs that have changed since they were counted.",
        "number",
    ),
    NOT_REACHED: ngettext_lazy("Did not get to %(count)s job.", "Did not get to %(count)s jobs.", "number"),
    IN_DOUBT: ngettext_lazy(
        "It is not known what became of %(count)s job: the request that had it has not come to its end.",
        "It is not known what became of %(count)s jobs: the request that had them has not come to its end.",
        "number",
    ),
}
_UNFIT = ngettext_lazy("Passed over %(count)s job (%(status)s).", "Passed over %(count)s jobs (%(status)s).", "number")
# Outcomes that left the job changed.
CHANGES = AS_ASKED.keys() | WITH_A_CAVEAT.keys()
_PLAIN = {"retry": "retried", "run_now": "brought_forward", "cancel": "cancelled", "release": "released"}


def of(action: str, cluster: ClusterConfig, changed: Collection[UUID]) -> dict[UUID, str]:
    """The outcome for each job that the action has changed. Call it after the commit, which dependants wait for."""
    paused = set(lanes.paused(cluster))
    rows = among(table(Job, cluster.database), changed).only("status", "lane", "blocked_on")
    plain = _PLAIN.get(action, "enqueued")
    return dict.fromkeys(changed, plain) | {job.pk: _caveat(action, job, paused) or plain for job in rows}


def unfit(status: str) -> str:
    """The outcome for a job that the action does not apply to."""
    return f"is_{status}"


def tally(action: str, cluster: ClusterConfig, changed: Collection[UUID]) -> Counter[str]:
    return Counter(outcome for page in batches(changed) for outcome in of(action, cluster, page).values())


def of_enqueueing(job: Job, began: UUID) -> str:
    """`began` is an id from just before. Ids rise within a process, so a job that is new has a later one."""
    if not began < job.pk < new_id():
        return "absorbed"
    return of("enqueue", clusters.get(job.cluster), [job.pk])[job.pk]


def _caveat(action: str, job: Job, paused: Collection[str]) -> str | None:
    if action == "cancel":
        return None if job.status == Status.CANCELLED else "asked_to_stop"
    if action == "retry" and job.status == Status.CANCELLED:
        return "cancelled_again"
    if action == "retry" and job.blocked_on == Job.BlockedOn.DEPENDENCIES:
        return "waits_for_parents"
    if action == "release" and job.status in (Status.FAILED, Status.CANCELLED):
        return "released_and_ended"
    return "in_paused_lane" if job.status in Job.WAITING and job.lane in paused else None


def in_words(tally: Mapping[str, int], rule: str = "") -> str:
    return " ".join(sentence for sentence, _is_as_asked in sentences(tally, rule))


def sentences(tally: Mapping[str, int], rule: str = "") -> Iterator[tuple[str, bool]]:
    """Each with whether it tells of what went as asked. `rule` says which jobs the action applies to."""
    for outcome, sentence in (AS_ASKED | WITH_A_CAVEAT | _NOT_DONE).items():
        if count := tally.get(outcome):
            yield wording.counted(sentence, count), outcome in AS_ASKED
    found = {status.label: tally.get(unfit(status), 0) for status in Status}
    if passed_over := [wording.counted(_UNFIT, count, status=label) for label, count in found.items() if count]:
        yield " ".join([*passed_over, str(rule)]), False
