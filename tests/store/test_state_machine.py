"""Any order of what can happen to jobs, against a model of the rules in a few lines each."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from jobmaster import Priority
from jobmaster.exceptions import InvalidTransition
from jobmaster.models import Dependency, Failure, Job, RateUse, Waitlist, Worker
from jobmaster.process import startup
from jobmaster.store.cluster import clusters, workers
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import claim, progress, promote, recover, settle, start
from jobmaster.store.jobs.claim_keyed import claim_keyed
from jobmaster.store.limits import waitlist
from jobmaster.store.moves import deletion
from jobmaster.values.attempts import Ending
from tests.lab.jobs import echo

# Minutes, so that the seconds which a test really takes change nothing. Time passes in steps of STEP.
STEP, LEASE, TIMEOUT, RETRY_DELAY, FAR, RATE_PERIOD = 7, 10, 17, 5, 25, 12
ENDINGS = [
    *(Ending.SUCCEEDED, Ending.ERROR, Ending.FATAL, Ending.TIMEOUT, Ending.CRASHED, Ending.SNOOZED),
    *(Ending.CANCELLED, Ending.INTERRUPTED, Ending.UNSTARTED),
]
# A job has any number of these.
TRAITS = {
    "unique": {"unique_key": "key"},
    "limited": {"concurrency_limit": 1, "concurrency_key": "{metadata[slot]}"},
    "rated": {"rate_limit": f"2/{RATE_PERIOD}m", "rate_key": "{metadata[rate]}"},
    "fair": {"fair_key": "{value}"},
    "dependant": {},
}
FINISHED = ("succeeded", "failed", "cancelled")
# Any index, to be taken modulo the number of things to choose from.
some = st.integers(0, 11)
# A job's concurrency, rate and fair keys. Most meet in the first.
some_keys = st.tuples(*[st.sampled_from("aaabc")] * 3)
some_traits = st.frozensets(st.sampled_from(list(TRAITS)))


@dataclass
class Expected:
    traits: frozenset
    max_retries: int
    due: int
    parent: "Expected | None"
    # Its status, with "waiting" for held, blocked and queued.
    state: str = "waiting"
    awaits_parent: bool = False
    absorbs: bool = False
    claim: object = None
    worker: int = 0
    started: int = 0
    attempts: int = 0
    retries_used: int = 0
    cancel_requested: bool = False
    slot: str = ""
    rate: str = ""
    failures: list = field(default_factory=list)

    @property
    def has_a_limit(self):
        return bool(self.traits & {"limited", "rated"})


class Store(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        for model in (Failure, Dependency, Job, Waitlist, RateUse, Worker):
            deletion.delete(table(model, "default"))
        self.cluster, self.jobs, self.claims = clusters.get(), {}, []
        self.minute, self.rated_starts, self.served = 0, {}, [{}, {}]
        clock.set_ahead(timedelta(0), lambda: True)
        self.workers = [startup.describe_self(self.cluster, {"*": 1}, coordinates=False) for _ in range(2)]
        self.lease_ends = [0, 0]
        for number in range(2):
            self.renew(number)

    def teardown(self):
        clock.set_ahead(timedelta(0), lambda: False)

    def renew(self, number):
        workers.renew("default", self.workers[number])
        self.lease_ends[number] = self.minute + LEASE

    def having(self, *states):
        return [pk for pk, job in self.jobs.items() if job.state in states]

    def choose(self, items, index):
        return list(items)[index % len(items)]

    @initialize(kinds=st.lists(some_traits, min_size=1, max_size=2), max_retries=st.integers(0, 1), data=st.data())
    def begin_with_some_jobs(self, kinds, max_retries, data):
        for traits in kinds * 3:
            self.enqueue(traits, max_retries, 0, Priority.MEDIUM, len(self.jobs) - 1, data.draw(some_keys))

    @rule(
        traits=some_traits,
        max_retries=st.integers(0, 2),
        delay=st.sampled_from([0, 0, RETRY_DELAY, FAR]),
        priority=st.sampled_from([Priority.MEDIUM, Priority.HIGH]),
        index=some,
        keys=some_keys,
    )
    def enqueue(self, traits, max_retries, delay, priority, index, keys):
        parent = self.choose(self.jobs, index) if "dependant" in traits and self.jobs else None
        times = {"run_after": f"{delay}m", "timeout": f"{TIMEOUT}m", "retry_delay": f"{RETRY_DELAY}m"}
        options = {name: value for trait in traits for name, value in TRAITS[trait].items()}
        options["metadata"] = dict(zip(["slot", "rate"], keys, strict=False))
        job = echo.using(max_retries=max_retries, priority=priority, depends_on=parent, **times, **options).enqueue(
            keys[2]
        )
        if "unique" in traits and (absorbing := [pk for pk, other in self.jobs.items() if other.absorbs]):
            assert [str(job.pk)] == absorbing
            return
        assert str(job.pk) not in self.jobs
        expected = Expected(traits, max_retries, self.minute + delay, self.jobs.get(parent), **options["metadata"])
        self.jobs[str(job.pk)] = replace(expected, absorbs="unique" in traits, awaits_parent=bool(parent))
        self.review_dependants()

    def review_dependants(self):
        """A parent is always older than its dependant, so one pass carries a cancellation down a chain."""
        for job in self.jobs.values():
            if job.state == "waiting" and job.awaits_parent and job.parent.state in FINISHED:
                job.awaits_parent = False
                job.state = "waiting" if job.parent.state == "succeeded" else "cancelled"
                job.absorbs &= job.state == "waiting"

    @precondition(lambda self: self.having("waiting"))
    @rule(number=st.integers(0, 1), quota=st.integers(1, 4))
    def claim(self, number, quota):
        claimant = claim.Claimant(self.workers[number].pk, frozenset([echo.name]))
        quotas = dict.fromkeys(Priority.values, quota)
        batch = claim.claim(self.cluster, claimant, "default", quotas, {})
        keyed = claim_keyed(self.cluster, claimant, "default", quotas, self.served[number])
        self.served[number] |= keyed.reached
        batch.claims.extend(keyed.claims)
        ready = {pk for pk in self.having("waiting") if self.is_ready(self.jobs[pk])}
        assert {taken.job.id for taken in batch.claims} <= ready
        assert batch.claims or all(self.jobs[pk].has_a_limit for pk in ready)
        for taken in batch.claims:
            job = self.jobs[taken.job.id]
            assert (taken.job.attempt, taken.job.is_last_attempt) == (
                job.attempts + 1,
                job.retries_used == job.max_retries,
            )
            job.state, job.claim, job.worker = "claimed", taken, number
            job.started = self.minute
            if "rated" in job.traits:
                self.rated_starts[taken] = job.rate, self.minute
        self.claims += batch.claims

    def is_ready(self, job):
        return job.due <= self.minute and not job.awaits_parent

    @precondition(lambda self: self.having("claimed"))
    @rule(index=some, how_many=st.integers(1, 3))
    def start(self, index, how_many):
        first = index % len(self.having("claimed"))
        self.start_these([self.jobs[pk].claim for pk in self.having("claimed")[first : first + how_many]])

    def start_these(self, claims):
        started = start.start(self.cluster, claims)
        for taken in claims:
            job = self.jobs[taken.job.id]
            if taken in started:
                assert not job.cancel_requested
                job.state, job.attempts = "running", job.attempts + 1
                job.absorbs = False
            else:
                assert job.cancel_requested

    @precondition(lambda self: self.having("claimed", "running"))
    @rule(index=some, ending=st.sampled_from(ENDINGS))
    def settle(self, index, ending):
        self.run_to_its_end(self.jobs[self.choose(self.having("claimed", "running"), index)], ending)

    def run_to_its_end(self, job, ending):
        taken = job.claim
        if job.state == "claimed" and taken.job.needs_recorded_start and ending != Ending.UNSTARTED:
            self.start_these([taken])
            ending = ending if job.state == "running" else Ending.UNSTARTED
        settlement = settle.settle(self.cluster, [self.ended(taken, ending)])
        assert (taken in settlement.stored, settlement.locked) == (job.claim is taken, [])
        if ending == Ending.UNSTARTED:
            self.rated_starts.pop(taken, None)
        if job.claim is taken:
            self.expect_ending(job, ending)

    def ended(self, taken, ending):
        taken.started_at = time.monotonic()
        taken.result = f'"{taken.token}"' if ending == Ending.SUCCEEDED else None
        taken.delay = RETRY_DELAY * 60 if ending == Ending.SNOOZED else None
        return taken.end(ending, time.monotonic(), "" if ending in (Ending.SUCCEEDED, Ending.UNSTARTED) else "why")

    def expect_ending(self, job, ending):
        job.attempts = job.claim.job.attempt - (ending == Ending.UNSTARTED)
        if ending not in (Ending.SUCCEEDED, Ending.UNSTARTED):
            job.failures.append((job.attempts, Ending.ERROR if ending == Ending.FATAL else ending))
        was_stopped = ending == Ending.INTERRUPTED
        if ending == Ending.SUCCEEDED:
            job.state = "succeeded"
        elif job.cancel_requested or ending == Ending.CANCELLED:
            job.state = "cancelled"
        elif ending == Ending.UNSTARTED or (was_stopped and job.max_retries):
            job.state = "waiting"
        elif ending == Ending.SNOOZED:
            job.state, job.due = "waiting", self.minute + RETRY_DELAY
        elif not was_stopped and ending != Ending.FATAL and job.retries_used < job.max_retries:
            job.state, job.due, job.retries_used = "waiting", self.minute + RETRY_DELAY, job.retries_used + 1
        else:
            job.state = "failed"
        job.claim, job.cancel_requested = None, False
        self.review_dependants()

    def stale_claims(self):
        return [taken for taken in self.claims if self.jobs[taken.job.id].claim is not taken]

    @precondition(stale_claims)
    @rule(index=some, ending=st.sampled_from(ENDINGS))
    def stale_claims_change_nothing(self, index, ending):
        """Also beside a current claim with the same token, or of the same job."""
        before = list(Job.objects.order_by("pk").values())
        stale = [self.ended(replace(taken, permit=None), ending) for taken in self.stale_claims()[-1 - index :]]
        assert start.start(self.cluster, stale) == progress.store_news(self.cluster, stale) == []
        assert settle.settle(self.cluster, stale) == settle.Settlement()
        assert list(Job.objects.order_by("pk").values()) == before

    def may_have_begun(self, job):
        if job.state == "running":
            return True
        # Once it has been cancelled, its row no longer shows that a unique job would have been recorded first.
        return not (job.claim.job.is_last_attempt or job.claim.job.is_watched or job.absorbs)

    def expect_taken_back(self, job):
        self.expect_ending(job, Ending.LOST if job.state == "running" else Ending.UNSTARTED)

    @rule(steps=st.integers(1, 3), alive=st.sets(st.integers(0, 1)))
    def time_passes(self, steps, alive):
        self.minute += steps * STEP
        clock.set_ahead(timedelta(minutes=self.minute), lambda: True)
        for number in alive:
            self.renew(number)
        promote.promote(self.cluster)
        waitlist.advance_due(self.cluster)

    @precondition(lambda self: self.having("claimed", "running"))
    @rule()
    def recover(self):
        orphans = [
            job
            for job in map(self.jobs.get, self.having("claimed", "running"))
            if self.lease_ends[job.worker] <= self.minute
            and not ("limited" in job.traits and self.may_have_begun(job) and self.minute <= job.started + TIMEOUT)
        ]
        assert recover.recover(self.cluster) == len(orphans)
        for job in orphans:
            self.expect_taken_back(job)

    @rule(index=some, action=st.sampled_from(["cancel", "retry", "release"]), is_apt=st.booleans())
    def operate(self, index, action, is_apt):
        active = ("claimed", "running")
        states = {"cancel": ("waiting", *active), "retry": ("failed", "cancelled"), "release": active}[action]
        pk = self.choose((is_apt and self.having(*states)) or self.jobs, index)
        job, act = self.jobs[pk], getattr(Job.objects.get(pk=pk), action)
        if job.state not in states:
            with pytest.raises(InvalidTransition):
                act()
            return
        act()
        if action == "release":
            self.expect_taken_back(job)
        elif action == "retry":
            job.state, job.due, job.retries_used, job.awaits_parent = "waiting", self.minute, 0, bool(job.parent)
        elif job.state == "waiting":
            job.state, job.absorbs = "cancelled", False
        else:
            job.cancel_requested, job.absorbs = True, False
        self.review_dependants()

    @precondition(lambda self: len(self.claims) > 4)
    @rule()
    def whatever_came_before_all_can_finish(self):
        for _ in range(3 * len(self.jobs) + 1):
            for pk in self.having("running") + self.having("claimed"):
                if self.jobs[pk].claim:
                    self.run_to_its_end(self.jobs[pk], Ending.SUCCEEDED)
            if not self.having("waiting"):
                return
            self.time_passes(2, {0})
            self.claim(0, 100)
        raise AssertionError(f"These never ran: {self.having('waiting')}")

    @invariant()
    def the_rows_agree_with_the_model(self):
        failures = list(Failure.objects.values_list("job_id", "attempt", "kind"))
        rows = {str(row.pk): row for row in Job.objects.all()}
        assert rows.keys() == self.jobs.keys()
        for pk, job in self.jobs.items():
            row = rows[pk]
            assert ("waiting" if row.status in Job.WAITING else row.status) == job.state
            assert (row.attempts, row.retries_used) == (job.attempts, job.retries_used)
            assert [(attempt, kind) for owner, attempt, kind in failures if owner == row.pk] == job.failures
            assert (row.claim and str(row.claim)) == (job.claim and job.claim.token)
            assert row.absorbs_duplicates == job.absorbs
            assert bool(row.finished_at) == (job.state in FINISHED)
            assert bool(row.blocked_on) == (row.status == "blocked")
            assert (row.result is not None) == (job.state == "succeeded")
            assert row.error or job.state not in ("failed", "cancelled")

    @invariant()
    def no_limit_is_exceeded(self):
        holders = [self.jobs[pk] for pk in self.having("claimed", "running")]
        slots = Counter(job.slot for job in holders if "limited" in job.traits)
        starts = Counter(key for key, minute in self.rated_starts.values() if self.minute - minute < RATE_PERIOD)
        assert max(slots.values(), default=0) <= 1
        assert max(starts.values(), default=0) <= 2

    @invariant()
    def every_waitlist_is_watched(self):
        blocked = Job.objects.filter(blocked_on__in=["concurrency", "rate"]).values_list("blocked_on", "blocked_key")
        assert set(blocked) <= set(Waitlist.objects.values_list("kind", "key"))


@pytest.mark.slow
def test_the_store_follows_the_model(transactional_db, configure):
    configure(WORKER={"CLAIM_LEASE": f"{LEASE}m"})
    run(Store, settings=settings(max_examples=25, stateful_step_count=40))
