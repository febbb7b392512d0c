"""A worker and a coordinator in one function call."""

import contextvars
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db.models import Min
from django.utils import timezone, translation

from jobmaster.api import registry, sharing
from jobmaster.api.context import Progress
from jobmaster.conf import get_settings
from jobmaster.coordinator.duties import CODE_SCHEDULES, DECLARING, DEPENDENCIES, EXPIRY, FIRING, PROMOTING, TIME_ZONE
from jobmaster.coordinator.loop import exhaust
from jobmaster.exceptions import InvalidPayload, Retry, Snooze
from jobmaster.models import Job, RateUse, Schedule
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import claim
from jobmaster.store.jobs.atomic_attempt import CancelledInTime
from jobmaster.store.jobs.claim_keyed import claim_keyed
from jobmaster.store.jobs.settle import settle
from jobmaster.store.jobs.start import start
from jobmaster.store.limits import waitlist
from jobmaster.testing.commit_callbacks import run_commit_callbacks
from jobmaster.testing.lifetime import while_this_test_lasts
from jobmaster.testing.transactions import is_open_to_the_test, lent_to_a_job
from jobmaster.values.attempts import Claim, Claimant, Ending
from jobmaster.values.durations import Duration, parse_duration
from jobmaster.worker.runner import endings
from jobmaster.worker.runner.attempt import Attempt
from jobmaster.worker.runner.log_capture import LogCapture

_MOST_ATTEMPTS = 10_000


class _Interrupted(Attempt):
    hands_over_always = True


def drain(advance: Duration | None = None, raise_errors: bool = True, interrupt: bool = False) -> list[Job]:
    """Run jobs and schedules until nothing is due, and return the job of each attempt, as that attempt left it.

    With `advance`, that much time passes as it would beside a worker: each schedule instant, retry, sleep and delayed
    job has its turn. The store's clock stays ahead until the test ends. Timeouts are not enforced. With `interrupt`, a
    job hands over at every step and item at which it might, so that code which is not safe to resume shows.
    """
    registry.discover()
    sharing.refuse_what_cannot_be_shared()
    ends_at = clock.ahead() + parse_duration(advance or 0)
    writable = [c for c in clusters.every().values() if not c.is_archived and is_open_to_the_test(c.database)]
    ran: list[Job] = []
    attempt_class, handed_over = _Interrupted if interrupt else Attempt, 0
    # What the test's transaction has put off would have happened by the time a worker saw its jobs.
    run_commit_callbacks()
    for cluster in writable:
        exhaust(DECLARING, cluster)
        exhaust(CODE_SCHEDULES, cluster, may_judge=False)
        exhaust(TIME_ZONE, cluster)
    while True:
        before, looked_at = len(ran), clock.now(clusters.home_database())
        for cluster in writable:
            for job in _run_due(cluster, raise_errors, attempt_class):
                ran.append(job)
                # Each has made progress.
                handed_over += bool(job.suspended_for) and job.suspended_step is None and not job.is_finished
                if len(ran) - handed_over > _MOST_ATTEMPTS:
                    raise RuntimeError(f"drain() gave up after {_MOST_ATTEMPTS} attempts; the last was {job}.")
        if len(ran) == before:
            if clock.ahead() >= ends_at:
                return ran
            waits = [wait for cluster in writable if (wait := _time_to_next_event(cluster, looked_at)) is not None]
            next_stop = min([ends_at, *(clock.ahead() + wait for wait in waits)])
            clock.set_ahead(next_stop, for_as_long_as=while_this_test_lasts())


def _run_due(cluster: ClusterConfig, raise_errors: bool, attempt_class: type[Attempt]) -> Iterator[Job]:
    for duty in (FIRING, EXPIRY, DEPENDENCIES):
        exhaust(duty, cluster)
    exhaust(PROMOTING, replace(cluster, mode="active"))
    waitlist.advance_due(cluster, every_one=True)
    run_commit_callbacks()
    claimant = Claimant(uuid4(), frozenset(registry.definitions), get_settings().cron.enabled)
    served: dict[int, int] = {}
    while taken := _claim_next(cluster, claimant, served):
        if taken.job.needs_recorded_start and not start(cluster, [taken]):
            settle(cluster, [taken.end(Ending.UNSTARTED, time.monotonic())])
            run_commit_callbacks()
            continue
        error = _attempt(cluster, taken, attempt_class)
        settle(cluster, [taken])
        run_commit_callbacks()
        if taken.ending == Ending.UNFIT:
            raise InvalidPayload(taken.error)
        if raise_errors and error and not isinstance(error, Retry | Snooze):
            raise error
        yield from table(Job, cluster.database).filter(pk=taken.job.id)


def _claim_next(cluster: ClusterConfig, claimant: Claimant, served: dict[int, int]) -> Claim | None:
    """By priority, then in order: with one job at a time, weights would only make the order harder to foresee.

    Only fair keys take turns. `served` is where they have come to.
    """
    waitlist.advance_due(cluster)
    while True:
        now, has_changed = clock.now(cluster.database), False
        firsts = [
            job
            for bucket in lanes.survey(cluster, now)
            if bucket.first_at <= now
            for job in lanes.queued_in(cluster, bucket)
            .filter(claim.fitting(claimant), run_after__lte=now)
            .order_by("run_after", "pk")
            .only("status", "lane", "priority", "run_after", "turn", "fair_key")[:1]
        ]
        for job in sorted(firsts, key=lambda job: (-job.priority, job.run_after, job.pk)):
            if job.turn:
                after = served if job.fair_key else {job.priority: job.turn - 1}
                batch = claim_keyed(cluster, claimant, job.lane, {job.priority: 1}, after)
                after |= batch.reached
                claims, has_changed = batch.claims, bool(batch.reached)
            else:
                claims = claim.claim(cluster, claimant, job.lane, {job.priority: 1}, {}).claims
                has_changed = not claims and table(Job, cluster.database).filter(pk=job.pk, turn__gt=0).exists()
            if claims:
                return claims[0]
            if has_changed:
                # It has been blocked, skipped or given its turn, and another is first.
                break
        else:
            return None


def _attempt(cluster: ClusterConfig, taken: Claim, attempt_class: type[Attempt]) -> BaseException | None:
    def on_progress(_: Attempt, progress: Progress) -> None:
        taken.progress = progress

    def after_call() -> None:
        require_intact()
        run_commit_callbacks(all_robust=bool(attempt.atomic))

    attempt = attempt_class(taken.job, cluster.origin, taken.token, on_progress)
    taken.started_at = time.monotonic()
    with (
        timezone.override(None),
        translation.override(settings.LANGUAGE_CODE),
        _storing_logs(taken),
        lent_to_a_job() as require_intact,
    ):
        context = contextvars.copy_context()
        outcome = context.run(attempt.run, after_call)
    taken.finished_at = time.monotonic()
    taken.ending, taken.result, taken.error, taken.traceback, taken.delay = outcome
    context.run(endings.conclude, attempt, outcome)
    if isinstance(attempt.exception, KeyboardInterrupt):
        raise attempt.exception
    return None if isinstance(attempt.exception, CancelledInTime) else attempt.exception


@contextmanager
def _storing_logs(taken: Claim) -> Iterator[None]:
    capture, level = LogCapture(taken.logs.append), logging.root.level
    capture.install()
    # As in a worker. The setting is asked, because a test runner adds root handlers of its own.
    config: dict[str, Any] = settings.LOGGING or {}
    if not (config.get("root") or config.get("loggers", {}).get("") or {}).get("handlers"):
        logging.root.setLevel(min(level, logging.INFO))
    try:
        yield
    finally:
        logging.root.setLevel(level)
        capture.uninstall()


def _time_to_next_event(cluster: ClusterConfig, since: datetime) -> timedelta | None:
    """Zero for one that fell due in real time while the last round ran."""
    db = cluster.database
    now = clock.now(db)
    jobs = table(Job, db).filter(status__in=Job.WAITING)
    sources: list[tuple[Any, str]] = [
        (jobs, "run_after"),
        (jobs, "expires_at"),
        (table(Schedule, db), "next_run_at"),
        (table(RateUse, db), "expires_at"),
    ]
    moments = [
        rows.filter(cluster=cluster.name, **{f"{column}__gt": since}).aggregate(first=Min(column))["first"]
        for rows, column in sources
    ]
    return min((max(moment - now, timedelta(0)) for moment in moments if moment), default=None)
