"""Runs the suite. The first argument names the runs, as in "sqlite pool", and the others go to pytest.

"quick" is one pass without the slow cases. "matrix" stands for all that this leaves to do.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from tests.support import newest, older
from tests.support.pgbouncer import find_pgbouncer
from tests.support.postgres import find_binaries

# As `testpaths`, so that a path on the command line takes its place.
BEHAVIOURAL_CORE = (
    "--override-ini=testpaths=tests/worker tests/store",
    "--ignore=tests/store/moves",
    "--ignore=tests/store/upkeep",
)
BEST_DATABASE = "postgresql" if find_binaries() else "sqlite"


@dataclass(frozen=True)
class Run:
    database: str
    selection: tuple[str, ...] = ()
    # On the newest Python, Django and PostgreSQL, in place of those at hand.
    is_newest: bool = False
    # With these older libraries, in place of the installed ones.
    older: str | None = None


RUNS = {
    "quick": Run(BEST_DATABASE, ("-m", "not slow")),
    "slow": Run(BEST_DATABASE, ("-m", "slow")),
    "postgresql": Run("postgresql"),
    "sqlite": Run("sqlite"),
    "pgbouncer": Run("pgbouncer", BEHAVIOURAL_CORE),
    "pool": Run("pool", BEHAVIOURAL_CORE),
    "sentry2": Run(
        BEST_DATABASE, ("--override-ini=testpaths=tests/integrations", "-k", "sentry or not celery"), older="sentry2"
    ),
    "celery54": Run(BEST_DATABASE, ("--override-ini=testpaths=tests/integrations/celery",), older="celery54"),
    "newest-postgresql": Run("postgresql", is_newest=True),
    "newest-sqlite": Run("sqlite", is_newest=True),
}
# "quick" and "slow" together are the run on the best database.
MATRIX = [name for name in RUNS if name not in ("quick", BEST_DATABASE)]


def versions(python, environment, run):
    script = "import django, platform; print(f'Python {platform.python_version()}, Django {django.__version__}')"
    found = subprocess.check_output([python, "-c", script], text=True).strip()
    if run.database == "sqlite":
        return f"{found}, SQLite"
    postgres = find_binaries(environment["PATH"]) / "postgres"
    return f"{found}, PostgreSQL {subprocess.check_output([postgres, '--version'], text=True).split()[2]}"


def carry_out(name, arguments):
    """Returns its verdict, which says LEFT OUT if any of it could not be done."""
    run, python, remark = RUNS[name], sys.executable, ""
    # Without bytecode, each of pytest's processes would compile the package and rewrite every test anew.
    environment = os.environ | {"TEST_DATABASE": run.database, "PYTHONDONTWRITEBYTECODE": ""}
    with ExitStack() as stack:
        if run.is_newest and not (python := newest.python()):
            return f"LEFT OUT: neither Python {newest.PYTHON} nor micromamba is installed"
        if run.is_newest and run.database != "sqlite":
            if not newest.has_micromamba():
                remark = "; LEFT OUT: the newest PostgreSQL, since micromamba is not installed"
            elif binaries := stack.enter_context(newest.postgresql()):
                environment["PATH"] = f"{binaries}{os.pathsep}{environment['PATH']}"
            else:
                remark = "; the PostgreSQL is this machine's own, since conda-forge offers none for its platform"
        if run.database != "sqlite" and not find_binaries(environment["PATH"]):
            return "LEFT OUT: PostgreSQL's server binaries (initdb, postgres) are not installed"
        if run.database == "pgbouncer" and not find_pgbouncer():
            return "LEFT OUT: pgbouncer is not installed"

        if run.older:
            environment["PYTHONPATH"] = str(older.folder(run.older))

        setting = versions(python, environment, run)
        print(f"\nTests: {name} ({setting})", flush=True)
        # More processes than cores, because most tests wait more than they work.
        parallel = [] if arguments else ["-n", str(min(os.cpu_count() + 1, 8)), "--dist", "worksteal"]
        command = [python, "-m", "pytest", "-q", "-rfEs", "--tb=short", *parallel, *run.selection, *arguments]
        began = time.monotonic()
        code = subprocess.call(command, env=environment)
    if arguments and code == pytest.ExitCode.NO_TESTS_COLLECTED:
        return "nothing to run"
    return f"{'FAILED' if code else 'passed'} in {time.monotonic() - began:.0f} s ({setting}){remark}"


def main(wanted="quick", *arguments):
    names = [name for word in wanted.split() for name in (MATRIX if word == "matrix" else [word])]
    if unknown := [name for name in names if name not in RUNS]:
        return f"There is no run {unknown[0]!r}. Choose among: {', '.join(RUNS)}, matrix."
    verdicts = {name: carry_out(name, arguments) for name in dict.fromkeys(names)}
    print("".join(f"\n{name}: {verdict}" for name, verdict in verdicts.items()))

    def any_says(words):
        return any(words in verdict for verdict in verdicts.values())

    is_incomplete = os.environ.get("CI") == "true" and any_says("LEFT OUT")
    return int(any_says("FAILED") or not any_says("passed") or is_incomplete)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
