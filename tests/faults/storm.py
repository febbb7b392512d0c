"""A storm: producers, workers and coordinators at work while faults strike, and then a calm in which all must finish.

The seed fixes the order of the faults and what is enqueued. The operating system still chooses how they interleave.
"""

import math
import random
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from tests.faults import producer
from tests.faults.injections import FAULTS, Strike, later_round
from tests.faults.members import Member
from tests.faults.site import AGED_AFTER, ALIASES
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, wait_for

# A name says what a member is. A remote one is behind a proxy, and a skewed one's clock is two days ahead.
CAST = (
    "steady worker",
    "remote worker",
    "skewed worker",
    "steady coordinator",
    "remote skewed coordinator",
    "remote producer",
    "skewed producer",
)
_MIGRATE_AFTER = 0.3
_AGE = f"""
    UPDATE jobmaster_job SET finished_at = finished_at - interval '1 hour' WHERE id IN (
        SELECT id FROM jobmaster_job
        WHERE cluster IN ('default', 'new') AND status IN ('succeeded', 'failed', 'cancelled', 'skipped')
            AND finished_at BETWEEN now() - interval '10 min' AND now() - interval '{AGED_AFTER} s'
        FOR UPDATE SKIP LOCKED)
"""
_PAUSE = (
    "UPDATE jobmaster_schedule SET status = 'paused' WHERE status = 'active' AND next_run_at > %s AND move_id IS NULL"
)
_WORK_LEFT = """
    SELECT concat_ws(' ', 'job', id, cluster, status, blocked_on, move_id, finished_at) FROM jobmaster_job
        WHERE finished_at IS NULL OR finished_at < now() - interval '10 min'
    UNION ALL SELECT concat_ws(' ', 'schedule', name, cluster, status, next_run_at, move_id, quarantine)
        FROM jobmaster_schedule WHERE status = 'active' OR cluster = %s
    UNION ALL SELECT concat_ws(' ', 'move', id, model_name, cluster, target) FROM jobmaster_move
"""


@dataclass
class Fault:
    kind: str
    strike: Strike
    began: float
    ended: float = math.inf


class Storm:
    def __init__(
        self, site, folder, seed, *, jobs_a_second=0, pause=1.0, kinds=producer.USUAL_KINDS, cast=CAST, disabled=None
    ):
        """`pause` is roughly the time between faults. The producers slow down with it, but for their plain jobs."""
        self.site, self.folder, self.seed = site, folder, seed
        self.members, self.faults = [], []
        self.database_is_up, self.is_migrating = True, False
        self.began, self.calm_since, self.work_left = time.monotonic(), None, None
        self._cast, self._kinds, self._disabled, self._pause = cast, kinds, disabled, pause
        self._pace = jobs_a_second / sum(name.endswith("producer") for name in cast)
        self._unhealed = []
        self._cleanup = ExitStack()

    def __enter__(self):
        with self._cleanup:
            self.site.renew()
            for name in self._cast:
                self.members.append(self._member(name))
                self._cleanup.callback(self.members[-1].close)
            wait_for(lambda: self._tend() or all(member.is_up for member in self.members))
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def _member(self, name):
        def arguments(start):
            if not name.endswith("producer"):
                return [f"jobmaster_{name.split()[-1]}", "--verbosity", 0]
            # One producer keeps to the old cluster, and one follows the migration.
            call = f"produce{(f'{self.seed} {name} {start}', self._pace, self._pause, self._kinds, 'skewed' in name)}"
            return ["shell", "--verbosity", 0, "--command", f"{skew}from tests.faults.producer import produce; {call}"]

        proxy = self._cleanup.enter_context(Proxy(self.site.server.port)) if "remote" in name else None
        imports = ["tests.lab.two_days_ahead"] if "skewed" in name else []
        skew = "".join(f"import {module}; " for module in imports)
        imports += ["tests.faults.sabotage"] if self._disabled else []
        environment = self.site.environment(proxy and proxy.port, imports)
        environment |= {"LAB_FOLDER": str(self.folder), "LAB_DISABLED": self._disabled or ""}
        return Member(name, arguments, environment, self.folder, proxy)

    def _tend(self):
        for fault, healing in list(self._unhealed):
            if time.monotonic() >= fault.began + fault.strike.seconds:
                next(healing, None)
                fault.ended = time.monotonic()
                self._unhealed.remove((fault, healing))
        for member in self.members:
            if self.database_is_up and not (self.calm_since and member.role == "producer"):
                member.keep_running()

    def _pass(self, seconds):
        until = time.monotonic() + seconds
        while self._tend() or time.monotonic() < until:
            time.sleep(0.05)

    def committed_jobs(self):
        return self.site.total("SELECT sum(split_part(text, ' ', 2)::int) FROM lab_note")

    def rage(self, jobs, faults, watch=lambda: None, until=lambda: True):
        """It goes on until so many jobs are committed and faults have struck, and `until` is true.

        The first round has each kind of fault once.
        """
        self.site.run("shell", "--command", "from tests.faults.producer import create_schedules; create_schedules()")
        rng, committed, committed_at = random.Random(self.seed), 0, time.monotonic()
        deck, has_seen_enough = rng.sample(list(FAULTS), len(FAULTS)), False
        while len(self.faults) < faults or committed < jobs or not has_seen_enough:
            deck = deck or later_round(rng)
            for kind in deck:
                # Its own randomness, so that a fault that finds no victim does not change all that follow.
                healing = FAULTS[kind](self, random.Random(f"{self.seed} {len(self.faults)}"))
                began = time.monotonic()
                if strike := next(healing, None):
                    self.faults.append(Fault(kind, strike, began))
                    self._unhealed.append((self.faults[-1], healing))
                    deck.remove(kind)
                    break
            self._pass(self._pause * rng.uniform(0.3, 1.5))
            if self.database_is_up:
                if not self.is_migrating and len(self.faults) >= faults * _MIGRATE_AFTER:
                    self.site.query("UPDATE jobmaster_cluster SET migrate_to = 'new' WHERE name = 'default'")
                    self.is_migrating = True
                self.site.query(_AGE)
                if (now_committed := self.committed_jobs()) > committed:
                    committed, committed_at = now_committed, time.monotonic()
                assert time.monotonic() - committed_at < PATIENCE, f"seed {self.seed}: nothing can be enqueued"
                watch()
                has_seen_enough = until()

    def calm(self, patience=PATIENCE):
        """Heal all, and wait until the work is done or has not got less for `patience` seconds. Then stop everybody."""
        wait_for(lambda: self._tend() or not self._unhealed)
        ((self.calm_since,),) = self.site.query("SELECT now()", aliases=ALIASES[:1])
        self._stop(lambda member: member.role == "producer")
        least, least_at, looks_without_work = math.inf, time.monotonic(), 0
        leaving = ["default" if self.is_migrating else ""]
        # Twice, because a job may move from one database to another between the looks at them.
        while looks_without_work < 2 and time.monotonic() - least_at < patience:
            # Counting a long backlog takes the time that would shorten it.
            self._pass(5 if 20_000 < least < math.inf else 0.2)
            self.site.query(_PAUSE, [self.calm_since])
            left = self.site.total(f"SELECT count(*) FROM ({_WORK_LEFT}) AS work", leaving)
            looks_without_work = 0 if left else looks_without_work + 1
            if left < least:
                least, least_at = left, time.monotonic()
        self.work_left = self.site.query(_WORK_LEFT, leaving) if left else []
        wait_for(lambda: self._tend() or all(member.is_up for member in self.members if member.role != "producer"))
        self._stop(lambda member: member.role != "producer")
        with suppress(AssertionError):
            wait_for(lambda: not any(member.left_behind() for member in self.members), patience=5)

    def _stop(self, is_chosen):
        for member in filter(is_chosen, self.members):
            member.end(signal.SIGTERM)
        for member in filter(is_chosen, self.members):
            member.wait()
