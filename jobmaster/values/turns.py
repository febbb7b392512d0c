"""The number by which a job with a key takes turns. Two keys with one number would only share their turns."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

LIMIT_KEYS = ("singleton_key", "concurrency_key", "rate_key")
# The two kinds of limit that a whole backlog may have at once.
OTHER_KIND = {"concurrency": "rate", "rate": "concurrency"}


def turn_of(columns: Mapping[str, Any]) -> int:
    """0 for a job with no key."""
    fair_key = columns.get("fair_key")
    return _number((fair_key,) if fair_key else tuple(map(columns.get, LIMIT_KEYS)))


@lru_cache(maxsize=4096)
def _number(keys: tuple[str | None, ...]) -> int:
    digest = hashlib.blake2b(ascii(keys).encode(), digest_size=7).digest()
    return 1 + int.from_bytes(digest) if any(keys) else 0
