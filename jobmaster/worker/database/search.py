"""One claim in a lane: of jobs with no key, of jobs with one, or of both in turn."""

import time
from collections.abc import Collection
from itertools import chain, zip_longest
from typing import NamedTuple

from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.jobs import claim
from jobmaster.store.jobs.claim_keyed import claim_keyed
from jobmaster.values.attempts import Batch, Claim, Claimant, KeyedBatch, Place


class Found(NamedTuple):
    plain: Batch
    plain_took: float
    keyed: KeyedBatch | None
    keyed_took: float
    # From when the first jobs were taken until the search for those with keys was over.
    delivery_took: float

    @property
    def claims(self) -> list[Claim]:
        """Interleaved, so that neither kind is always the one that waits, or is handed back."""
        if not (self.keyed and self.plain.claims):
            return self.keyed.claims if self.keyed else self.plain.claims
        in_turn = filter(None, chain.from_iterable(zip_longest(self.plain.claims, self.keyed.claims)))
        return sorted(in_turn, key=lambda one: -one.priority)


def search(
    cluster: ClusterConfig,
    claimant: Claimant,
    lane: str,
    plain: tuple[dict[int, int], dict[int, Place]],
    keyed: tuple[dict[int, int], dict[int, int]],
    most_followers: int,
    extra: int,
    held: Collection[Claim],
) -> Found:
    """Each kind is given as its quotas, and where its searches start."""
    began = time.monotonic()
    batch = claim.claim(cluster, claimant, lane, *plain) if plain[0] else Batch([], {})
    between = time.monotonic()
    if not keyed[0]:
        return Found(batch, between - began, None, 0, 0)
    keyed_batch = claim_keyed(cluster, claimant, lane, *keyed, most_followers, can_wait=True, extra=extra, held=held)
    now, first = time.monotonic(), batch.claims or keyed_batch.claims
    return Found(batch, between - began, keyed_batch, now - between, now - first[0].claimed_at if first else 0)
