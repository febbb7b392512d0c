"""Jobs with an expiry, an idempotency key, or a secret and a tag, and the audit's checks on them."""

import time
from collections import defaultdict
from itertools import pairwise

from jobmaster import job
from tests.faults.jobs import work
from tests.faults.site import AGED_AFTER, ALIASES

_CARD = "4000 0566 5566 5556"


@job(name="storm.sealed", takes_context=True, secret_args=["card"], tags=["sealed"], timeout="never", max_retries=20)
def sealed(context, card):
    return work(context) | {"has_its_secret": card == _CARD}


def enqueue_sealed(using, rng, size):
    return using(sealed, retry_delay="50ms").enqueue_many([{"card": _CARD}] * 5)


def enqueue_expiring(using, rng, size):
    """Some race with their expiry. The last cannot start in time, because its parent takes longer."""
    parent = using(work, max_retries=20).enqueue(seconds=0.3)
    racing = [using(work, expires=rng.uniform(0.05, 2)).enqueue(failures=n % 2).pk for n in range(4)]
    return [parent.pk, *racing, using(work, expires=0.2, depends_on=[parent]).enqueue().pk]


def enqueue_repeated(using, rng, size):
    """Every producer makes the same request for a second."""
    return [using(work, idempotency_key=f"{int(time.monotonic())}").enqueue().pk]


def expired_jobs_never_started(evidence):
    for row in evidence.rows:
        if row.expires_at and row.parents and (row.status != "skipped" or evidence.runs_of(row.id)):
            yield row.id, f"is {row.status}, though it expired while it waited for its parent"


def repeated_requests_made_one_job(evidence):
    """A key is free again only when retention has taken its job."""
    by_key = defaultdict(list)
    for row in evidence.rows:
        if row.idempotency_key:
            by_key[row.idempotency_key].append((min(call.written_at for call in evidence.enqueued[row.id]), row.id))
    for key, jobs in by_key.items():
        for (earlier, _), (later, pk) in pairwise(sorted(jobs)):
            if later < earlier + AGED_AFTER:
                yield pk, f"is a second job with the idempotency key {key}"


def secrets_and_tags_were_kept(evidence):
    tagged = evidence.storm.site.query("SELECT job_id::text FROM jobmaster_tag WHERE text = 'sealed'", None, ALIASES)
    rows = [row for row in evidence.rows if row.name == sealed.name]
    if sorted(pk for (pk,) in tagged) != sorted(row.id for row in rows):
        yield None, f"{len(rows)} jobs were given a tag, and there are {len(tagged)} tags"
    for row in rows:
        if _CARD in str(row):
            yield row.id, "has its secret in plain text"
        elif row.status != "succeeded" or not row.result["has_its_secret"]:
            yield row.id, f"is {row.status}, and was not given its secret"


CHECKS = (expired_jobs_never_started, repeated_requests_made_one_job, secrets_and_tags_were_kept)
