"""Which of the jobs whose turn has come may be claimed. The caller holds their gates' locks."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from jobmaster.store.db.dialects import gates as gate_sql
from jobmaster.store.db.dialects.for_each import Query
from jobmaster.store.db.dialects.gates import Head
from jobmaster.store.db.dialects.keyed_jobs import Candidate
from jobmaster.store.limits import keys
from jobmaster.values.attempts import Claim, Gate

# With fewer, waitlists pay for themselves by the followers that are claimed from them.
_MANY_GATES = 200
# An outcome that has waited longer than this may not be stored for a good while.
_SOON_STORED = 2.0


@dataclass
class Verdicts:
    # With the jobs that have passed.
    used: dict[Gate, int]
    passed: list[Candidate] = field(default_factory=list)
    turned_away: dict[Candidate, Gate] = field(default_factory=dict)
    # Occurrences whose singleton key is held, and that are not to wait for it.
    skipped: list[Candidate] = field(default_factory=list)
    # The last job of each priority that was looked at.
    last: dict[int, Candidate] = field(default_factory=dict)
    # The gates that have a waitlist, or are about to.
    awaited: set[Gate] = field(default_factory=set)
    had_waitlists: frozenset[Gate] = frozenset()


def check(
    query: Query, jobs: list[Candidate], gates_by_id: Mapping[str, list[Gate]], quotas: Mapping[int, int]
) -> Verdicts:
    """In order, until each priority's quota has passed."""
    used, heads = gate_sql.use_and_heads(query, list({gate for gates in gates_by_id.values() for gate in gates}))
    verdicts = Verdicts(used, awaited=set(heads), had_waitlists=frozenset(heads))
    wanted = dict(quotas)
    for job in jobs:
        if not wanted[job.priority]:
            continue
        verdicts.last[job.priority] = job
        for gate in (gates := gates_by_id[job.id]):
            if gate.kind == keys.SINGLETON and job.may_be_skipped and used[gate]:
                verdicts.skipped.append(job)
                break
            if _is_full(gate, job, used[gate]) or (gate in heads and _yields(gate, job, heads[gate])):
                verdicts.turned_away[job] = gate
                verdicts.awaited.add(gate)
                break
        else:
            verdicts.passed.append(job)
            wanted[job.priority] -= 1
            for gate in gates:
                used[gate] += 1
    return verdicts


def _is_full(gate: Gate, job: Candidate, used: int) -> bool:
    return used >= keys.limit_at(gate, job)


def _yields(gate: Gate, job: Candidate, head: Head) -> bool:
    if keys.has_passed(gate, job):
        return False
    if job.priority != head.priority:
        return job.priority < head.priority
    return job.fair_key != head.fair_key or (job.run_after, job.id) > (head.run_after, head.id)


def spare_the_early(query: Query, verdicts: Verdicts, until: datetime) -> dict[Candidate, datetime]:
    """Jobs that were admitted just before their rates open stay queued. Returns when each one's does."""
    early = {job: g for job, g in verdicts.turned_away.items() if g.kind == keys.RATE and keys.has_passed(g, job)}
    openings = gate_sql.openings(query, list(set(early.values())))
    spared = {job: openings[gate] for job, gate in early.items() if gate in openings and openings[gate] <= until}
    for job in spared:
        del verdicts.turned_away[job]
    return spared


def spare_the_next(verdicts: Verdicts, held: Iterable[Claim]) -> list[Candidate]:
    """Among many keys, jobs stay queued whose slots have only just been taken, or are about to be freed. Returns them.

    A worker that goes round all its keys faster than it stores outcomes would otherwise block every backlog.
    `held` are its claims that are not settled yet. If a job turns out to be long, the next search blocks the rest.
    """
    if len(verdicts.used) < _MANY_GATES or not verdicts.turned_away:
        return []
    lately = time.monotonic() - _SOON_STORED
    brief = {(job.concurrency_key, job.priority) for job in verdicts.passed}
    for claim in held:
        if claim.ending and claim.finished_at > lately and (permit := claim.permit):
            brief.update((gate.key, claim.priority) for gate in permit.gates if gate.kind == keys.CONCURRENCY)
    verdicts.awaited = set(verdicts.had_waitlists) | {
        gate
        for job, gate in verdicts.turned_away.items()
        if gate.kind != keys.CONCURRENCY or (gate.key, job.priority) not in brief
    }
    spared = [job for job, gate in verdicts.turned_away.items() if gate not in verdicts.awaited]
    for job in spared:
        del verdicts.turned_away[job]
    return spared
