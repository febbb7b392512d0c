"""The whole suite: on PostgreSQL and on SQLite, and its behavioural core through PgBouncer and Django's pool.

Arguments go to pytest. TEST_DATABASES, such as "sqlite pool", chooses among the four runs.
"""

import os
import subprocess
import sys

import pytest

from tests.support.pgbouncer import find_pgbouncer
from tests.support.postgres import find_binaries

BEHAVIOURAL_CORE = ["tests/worker", "tests/store", "tests/schedules"]


def main():
    no_server = not find_binaries() and "PostgreSQL's server binaries (initdb, postgres) are not installed"
    no_bouncer = not find_pgbouncer() and "pgbouncer is not installed"
    obstacles = {"postgresql": no_server, "sqlite": None, "pgbouncer": no_server or no_bouncer, "pool": no_server}
    verdicts = {}
    for database in os.environ.get("TEST_DATABASES", " ".join(obstacles)).split():
        if obstacles[database]:
            verdicts[database] = f"LEFT OUT: {obstacles[database]}"
            continue
        print(f"\nTests on {database}", flush=True)
        arguments = sys.argv[1:] or (BEHAVIOURAL_CORE if database in ("pgbouncer", "pool") else [])
        # More processes than cores, because most tests wait more than they work.
        parallel = [] if sys.argv[1:] else ["-n", str(min(os.cpu_count() + 1, 8)), "--dist", "worksteal"]
        command = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", *parallel, *arguments]
        code = subprocess.call(command, env=os.environ | {"TEST_DATABASE": database})
        nothing_applies = sys.argv[1:] and code == pytest.ExitCode.NO_TESTS_COLLECTED
        verdicts[database] = "passed" if code == 0 else "nothing to run" if nothing_applies else "FAILED"
    print("".join(f"\n{database}: {verdict}" for database, verdict in verdicts.items()))
    is_incomplete = os.environ.get("CI") == "true" and any("LEFT OUT" in verdict for verdict in verdicts.values())
    return int("FAILED" in verdicts.values() or "passed" not in verdicts.values() or is_incomplete)


if __name__ == "__main__":
    sys.exit(main())
