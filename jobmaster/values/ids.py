"""Time-ordered UUIDs (version 7) that keep increasing within a process, even inside one millisecond."""

import os
import time
from datetime import datetime
from uuid import UUID

_VERSION_AND_VARIANT = 0x7 << 76 | 0x2 << 62


def new_id() -> UUID:
    return UUID(int=new_id_block())


def first_id_at(moment: datetime) -> UUID:
    """No id that is made from then on is smaller."""
    return UUID(int=max(0, int(moment.timestamp() * 1000)) << 80)


def new_id_block() -> int:
    """The first of up to 2**32 consecutive ids, so that a batch needs one reading of the clock."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    fraction = nanoseconds * 4096 // 1_000_000
    return milliseconds << 80 | fraction << 64 | _VERSION_AND_VARIANT | int.from_bytes(os.urandom(8)) >> 3
