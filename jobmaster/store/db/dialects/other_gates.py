"""What else the jobs of a waitlist must pass: their rates if they wait for a slot, and their slots if for a rate."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jobmaster.store.db.dialects.for_each import Query
from jobmaster.store.db.dialects.gates import IN_ORDER
from jobmaster.store.db.dialects.keyed_jobs import BLOCKED, RATE_KEY
from jobmaster.values.attempts import Gate
from jobmaster.values.turns import OTHER_KIND

# The `gates_passed` of a job that waits for a slot to resume in, so that the index tells it from those that need their
# rate too. Those have passed two gates at most.
NEEDS_NO_START = 3


def _blocked(kind: str, at: str) -> str:
    """The jobs with `given.key` that wait at a kind of gate, as one stretch of that key's index."""
    return f"""FROM jobmaster_job WHERE cluster = %(cluster)s AND {kind}_key = given.key AND finished_at IS NULL
        AND status = (SELECT 'blocked') AND gates_passed = given.passed AND blocked_on = '{at}'"""


def _for_each_stretch(
    query: Query, given: Mapping[Gate, Mapping[str, Any]], selects: Mapping[str, str]
) -> list[tuple[Gate, Any]]:
    """Each value that the select for its kind finds, with its gate."""
    found = []
    for kind, select in selects.items():
        stretches = [(gate, passed) for gate in given if gate.kind == kind for passed in range(NEEDS_NO_START)]
        rows = query.for_each([{"key": g.key, "passed": passed, **given[g]} for g, passed in stretches], select)
        found += [(gate, value) for (gate, _), own in zip(stretches, rows, strict=True) for (value,) in own]
    return found


def mixed(query: Query, others: Mapping[Gate, Gate]) -> set[Gate]:
    """The gates at which a job waits that does not have the given other gate. Only the index's two ends are read."""
    selects = {
        kind: " UNION ALL ".join(
            f"SELECT * FROM (SELECT {other}_key {_blocked(kind, kind)} ORDER BY {other}_key {way} LIMIT 1) AS outermost"
            for way in ("ASC", "DESC")
        )
        for kind, other in OTHER_KIND.items()
    }
    ends = _for_each_stretch(query, {gate: {} for gate in others}, selects)
    return {gate for gate, key in ends if key != others[gate].key} | _with_a_job_to_resume(query, others)


def _with_a_job_to_resume(query: Query, gates: Collection[Gate]) -> set[Gate]:
    slots = [gate for gate in gates if gate.kind == "concurrency"]
    select = f"SELECT 1 {_blocked('concurrency', 'concurrency')} ORDER BY rate_key LIMIT 1"
    found = query.for_each([{"key": gate.key, "passed": NEEDS_NO_START} for gate in slots], select)
    return {gate for gate, rows in zip(slots, found, strict=True) if rows}


def represented(query: Query, others: Mapping[Gate, tuple[Gate, int]], condition: str) -> set[Gate]:
    """The gates of which a job waits at the given other gate, with at least the given priority."""
    selects = {
        kind: f"""SELECT 1 {_blocked(kind, other)} AND {other}_key = given.other AND priority >= given.priority
            AND {condition} LIMIT 1"""
        for kind, other in OTHER_KIND.items()
    }
    given = {gate: {"other": other.key, "priority": priority} for gate, (other, priority) in others.items()}
    return {gate for gate, _ in _for_each_stretch(query, given, selects)}


def of_first_jobs(query: Query, gates: Collection[Gate], most: int) -> Sequence[tuple[str, Gate, int]]:
    """Those of each waitlist's first jobs that have another gate: their ids, that gate and their limits there."""
    select = f"""SELECT CAST(id AS text), concurrency_key, concurrency_limit, {RATE_KEY}, rate_limit FROM jobmaster_job
        WHERE {BLOCKED} {IN_ORDER} LIMIT {most:d}"""
    found = query.for_each([gate._asdict() for gate in gates], select)
    return [
        (pk, Gate("concurrency", slot), slots) if gate.kind == "rate" else (pk, Gate("rate", rate), starts)
        for gate, rows in zip(gates, found, strict=True)
        for pk, slot, slots, rate, starts in rows
        if slot and rate
    ]
