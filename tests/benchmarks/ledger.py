"""How often and when each numbered job started, in memory that every process of a site shares.

It is evidence that no queue wrote itself, it costs a job no system call, and reading it does not load the database.
"""

import functools
import mmap
import os
import time
from pathlib import Path

CAPACITY = 2**26  # the file is sparse


class Ledger:
    def __init__(self, path: Path):
        with open(path, "a+b") as file:
            if file.tell() == 0:
                file.truncate(CAPACITY * 9)
            self._memory = mmap.mmap(file.fileno(), 0)
        self.runs = memoryview(self._memory)[:CAPACITY]
        self.started_at = memoryview(self._memory)[CAPACITY:].cast("d")

    def first_not_run(self, numbers: range) -> int | None:
        found = self._memory.find(b"\0", numbers.start, numbers.stop)
        return None if found < 0 else found

    def count_run_once(self, numbers: range) -> int:
        return self._memory[numbers.start : numbers.stop].count(1)

    def first_start(self, numbers: range) -> float:
        return min(self.started_at[numbers.start : numbers.stop])

    def last_start(self, numbers: range) -> float:
        return max(self.started_at[numbers.start : numbers.stop])


@functools.cache
def current_ledger() -> Ledger:
    """The ledger of the site that started this process."""
    return Ledger(Path(os.environ["BENCH_LEDGER"]))


def record_start(number: int) -> None:
    ledger = current_ledger()
    ledger.started_at[number] = time.time()
    ledger.runs[number] += 1
