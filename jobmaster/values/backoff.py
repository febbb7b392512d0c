import random
from collections.abc import Sequence

FIRST_DELAY = 10.0
LONGEST_DELAY = 3600.0
_TRIPLINGS_TO_CAP = 6


def retry_delay(retries_used: int, delays: Sequence[float] | None) -> float:
    """Seconds until the next attempt. Given delays are exact; the default ones get jitter, and never pass the cap."""
    if delays:
        return delays[min(retries_used, len(delays) - 1)]
    delay = min(FIRST_DELAY * 3.0 ** min(retries_used, _TRIPLINGS_TO_CAP), LONGEST_DELAY)
    return delay * random.uniform(0.9, 1)
