"""The starts that count against rates. Each is written with its claim, for the latest time that the job may begin."""

import time
from collections.abc import Iterable
from datetime import datetime

from jobmaster.models import RateUse
from jobmaster.store.db import clock
from jobmaster.store.db.dialects import gates as gate_sql
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.transactions import BATCH, atomic, skipping_locked, table
from jobmaster.values.attempts import Claim, Ending

# The runner has said when these attempts began. Of the others it is known only that they had by their end.
_TIMED = (Ending.SUCCEEDED, Ending.ERROR, Ending.FATAL, Ending.SNOOZED, Ending.SUSPENDED)
# From then to the job's first line.
_LEAD_IN = 0.003


def count_from_real_starts(db: str, claims: Iterable[Claim], now: datetime, before_now: float) -> None:
    """For claims that have ended, or are known to have begun. Saying it twice changes nothing.

    `before_now` was read on the host's clock before `now` was asked for, so that any error is on the late side.
    """
    uses = []
    for claim in claims:
        if claim.permit and claim.permit.rate_use:
            use, period = claim.permit.rate_use
            uses.append((use, 0.0 if claim.ending in Ending.NEVER_STARTED else _began_by(claim) - before_now + period))
    if uses:
        # In order, since the news of a batch and its outcomes may be stored at the same time.
        gate_sql.shorten_rate_uses(db, now, sorted(uses))


def _began_by(claim: Claim) -> float:
    if claim.ending in _TIMED:
        return min(claim.started_at + _LEAD_IN, claim.finished_at)
    return claim.finished_at if claim.ending else time.monotonic()


def forget_expired(db: str) -> bool:
    """Returns whether there may be more. It waits for no row, or it could deadlock with a worker."""
    uses = table(RateUse, db)
    expired = uses.filter(expires_at__lte=clock.now(db)).order_by("expires_at").values_list("pk", flat=True)
    if not expired[:1]:
        return False
    with atomic(db):
        count, _ = among(uses, list(skipping_locked(expired)[:BATCH])).delete()
    return count == BATCH
