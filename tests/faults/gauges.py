"""Memory, descriptors, connections and table sizes over a storm."""

import time
from contextlib import suppress
from statistics import median

import psutil

from tests.faults.site import ALIASES, COUNT_WAITING

_MB = 2**20
_INTERVAL = 2.0
_SAMPLES_FOR_EACH_ROW = 6
# How far a gauge may rise from the middle fifth of the storm to the last. Before that, processes are warming up.
_ALLOWED_RISE = {"MB": 4, "fds": 10}
_TABLES = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relname LIKE 'jobmaster%'"


class Gauges:
    """It watches the steady members, which live through the whole storm."""

    def __init__(self, storm):
        self._storm = storm
        self._samples = []
        self._due_at = 0

    def sample(self):
        if time.monotonic() < self._due_at:
            return
        self._due_at = time.monotonic() + _INTERVAL
        storm, site = self._storm, self._storm.site
        sample = {
            "seconds": time.monotonic() - storm.began,
            "jobs": storm.committed_jobs(),
            "faults": len(storm.faults),
        }
        with suppress(psutil.NoSuchProcess):
            for member in (member for member in storm.members if member.name.startswith("steady")):
                process = psutil.Process(member.process.pid)
                sample |= {
                    f"{member.role} MB": process.memory_info().rss / _MB,
                    f"{member.role} fds": process.num_fds(),
                }
                if member.role == "worker":
                    sizes = [runner.memory_info().rss / _MB for runner in member.process.runners()]
                    sample["runner MB"] = max(sizes, default=0)
            clients = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
            sample["connections"] = site.total(clients, aliases=ALIASES[:1])
            sample["waiting"] = site.total(COUNT_WAITING)
            sample |= {f"{alias} tables": float(site.total(_TABLES, aliases=[alias])) / _MB for alias in ALIASES}
            if not self._samples:
                print("  ".join(sample))
            if len(self._samples) % _SAMPLES_FOR_EACH_ROW == 0:
                print("  ".join(f"{value:{len(name)}.0f}" for name, value in sample.items()), flush=True)
            self._samples.append(sample)

    def rises(self):
        """For each gauge that must be flat: its name, how far it rose, and how far it may."""
        fifth = max(1, len(self._samples) // 5)
        middle, last = self._samples[2 * fifth : 3 * fifth] or self._samples, self._samples[-fifth:]
        for name in self._samples[0]:
            if allowed := _ALLOWED_RISE.get(name.split()[-1]):
                yield name, median(sample[name] for sample in last) - median(sample[name] for sample in middle), allowed
