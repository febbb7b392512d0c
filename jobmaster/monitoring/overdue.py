"""Queued jobs that should have started by now, and why they have not."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.utils.translation import gettext as _

from jobmaster.models import Job, Worker
from jobmaster.queries import wording
from jobmaster.store.cluster import lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.values import cipher

OVERDUE = timedelta(minutes=1)
# Workers that are merely busy get longer: a burst of work is what a queue is for.
BEHIND = timedelta(minutes=5)
_MOST_BUCKETS = 20
_SAMPLE = 50


def causes(cluster: ClusterConfig, now: datetime, workers: list[Worker]) -> Iterator[tuple[str, str, str]]:
    """A code, a lane and a sentence for each cause, judged by the oldest jobs of the latest buckets."""
    late = sorted((b for b in lanes.survey(cluster, now) if b.first_at < now - OVERDUE), key=lambda b: b.first_at)
    paused = set(lanes.paused(cluster)) if late else set()
    longest: dict[tuple[str, str, str], timedelta] = {}
    for bucket in late[:_MOST_BUCKETS]:
        serving = [worker for worker in workers if worker.serves(bucket.lane)]
        oldest = lanes.queued_in(cluster, bucket).filter(run_after__lt=now - OVERDUE)
        for job in oldest.only("name", "unfit", "error", "schedule", "run_after", "created_at")[:_SAMPLE]:
            # A backfill is due long before it exists.
            waited = now - max(job.run_after, job.created_at)
            code, why = ("paused", _("the lane is paused")) if bucket.lane in paused else _cause(job, serving)
            if waited > (BEHIND if code == "behind" else OVERDUE):
                longest[code, bucket.lane, why] = max(waited, longest.get((code, bucket.lane, why), waited))
    for (code, lane, why), waited in longest.items():
        message = _("Jobs in the lane %(lane)s have waited %(span)s: %(why)s.")
        yield code, lane, message % {"lane": lane, "span": wording.span(waited.total_seconds()), "why": why}


def _cause(job: Job, serving: list[Worker]) -> tuple[str, str]:
    if not serving:
        return "unserved_lane", _("no live worker serves it")
    if not (knowing := [worker for worker in serving if job.name in worker.job_names]):
        return "unknown_job", _("none of its workers knows the job %(job)s") % {"job": job.name}
    if job.schedule_id and not any(worker.cron_enabled for worker in knowing):
        return "cron_disabled_in_workers", _("they come from schedules, and its workers have CRON.ENABLED false")
    if job.unfit and job.error.startswith(cipher.LEFT_ALONE):
        return "cannot_decrypt", _(
            "its workers cannot decrypt the secret arguments of %(job)s. "
            "Give them the key that enqueued these jobs, as SECRET_KEY or in SECRET_KEY_FALLBACKS"
        ) % {"job": job.name}
    if job.unfit:
        return "unfit_arguments", _("their arguments do not fit %(job)s as its workers define it") % {"job": job.name}
    return "behind", _("its workers are not keeping up")
