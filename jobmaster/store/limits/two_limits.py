"""Waitlists whose jobs have both a concurrency limit and a rate, when their own gate has room and the other has none.

To admit such jobs would only pass the whole backlog to the other waitlist, a few in each transaction. So a waitlist
whose jobs all have the same other gate rests, once one of them waits there: the claim of that one wakes it. If they
have different ones, those that cannot go are moved out of the way of the rest, many at a time.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from jobmaster.store.db.dialects import gates as gate_sql
from jobmaster.store.db.dialects import other_gates
from jobmaster.store.db.dialects.for_each import Query
from jobmaster.store.db.dialects.gates import Front
from jobmaster.store.db.transactions import BATCH
from jobmaster.store.limits import keys
from jobmaster.values.attempts import Gate

_MOST_MOVED_AT_ONCE = 2 * BATCH


class HeldUp(NamedTuple):
    # Each with when its other gate opens, if that is a rate.
    resting: dict[Gate, datetime | None]
    # Jobs that would do better to wait at their other gates. Their rows are not locked yet.
    in_the_way: dict[str, Gate]


def held_up(query: Query, fronts: Mapping[Gate, Front], condition: str) -> HeldUp:
    """Only jobs that meet the condition count."""
    others = {gate: front.other for gate, front in fronts.items() if front.other and front.has_room}
    used, _ = gate_sql.use_and_heads(query, list(set(others.values())))
    closed = {gate: other for gate, other in others.items() if used[other] >= fronts[gate].other_limit}
    mixed = other_gates.mixed(query, closed)
    alike = {gate: (other, fronts[gate].priority) for gate, other in closed.items() if gate not in mixed}
    resting = {gate: closed[gate] for gate in other_gates.represented(query, alike, condition)}
    openings = gate_sql.openings(query, list({other for other in resting.values() if other.kind == keys.RATE}))
    return HeldUp({gate: openings.get(other) for gate, other in resting.items()}, _in_the_way(query, list(mixed)))


def _in_the_way(query: Query, gates: list[Gate]) -> dict[str, Gate]:
    jobs = other_gates.of_first_jobs(query, gates, _MOST_MOVED_AT_ONCE // (len(gates) or 1) + 1)
    used, _ = gate_sql.use_and_heads(query, list({other for _, other, _ in jobs}))
    return {pk: other for pk, other, limit in jobs if used[other] >= limit}
