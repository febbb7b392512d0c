"""One queue installed in one database: run code in it, start its workers, and time its jobs to their stored outcome.

Django is never set up in the benchmark's own process, so each site can have its own database, settings and packages.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.benchmarks.contenders import Contender
from tests.benchmarks.ledger import Ledger
from tests.benchmarks.peer_environment import CHECKOUT, peer_python
from tests.benchmarks.remote import current_driver
from tests.benchmarks.revisions import tree_at
from tests.benchmarks.workers import PATIENCE_SECONDS, BenchmarkError, Workers, tail
from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy

POLL_SECONDS = 0.1


class Site:
    def __init__(self, contender: Contender, server: PostgresServer, database: str, folder: Path):
        self.contender = contender
        self.server = server
        self.database = database
        self.folder = folder
        self.ledger = Ledger(folder / "ledger")
        self.numbered = range(0)
        self._workers = None
        self._port = server.port

    def connect(self):
        return self.server.connect(self.database)

    def sql(self, statement: str, parameters=None):
        """Run one statement, and return the first value of its first row, if it has one."""
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchone()[0] if cursor.description and cursor.rowcount else None

    def call(self, function: Callable, **arguments):
        """Run a module-level function in a new process, with Django set up. Arguments and result travel as JSON."""
        result = self.folder / "result.json"
        self._run(
            "tests.benchmarks.remote", f"{function.__module__}:{function.__name__}", json.dumps(arguments), result
        )
        return json.loads(result.read_text())

    def manage(self, *arguments: str) -> None:
        """Run a management command to its end."""
        self._run("django", *arguments)

    def install(self) -> None:
        self.manage("migrate", "--run-syncdb")
        if not self.contender.apps:
            self.call(install_without_django)

    @contextlib.contextmanager
    def workers(self, *options: str, count: int | None = None) -> Iterator[Workers]:
        """Keep workers running. On leaving, wait for every numbered job, stop them, and check that each ran once."""
        log = self.folder / "workers.log"
        workers = self._workers = Workers([], log)
        try:
            for _ in range(count or self.contender.workers):
                workers.processes.append(self._start([*self.contender.worker.split(), *options], log))
            yield workers
            self.wait_until_stored()
        finally:
            workers.stop()
        self.check_ran_once()
        if (stored := self._count_outcomes()) != len(self.numbered):
            raise BenchmarkError(f"{self.contender.name} stored {stored} outcomes for {len(self.numbered)} jobs.")

    @contextlib.contextmanager
    def proxied(self, delay: float = 0) -> Iterator[Proxy]:
        """Processes that start meanwhile reach the database through a proxy, which counts and delays round trips."""
        with Proxy(self.server.port, delay) as proxy:
            self._port = proxy.port
            try:
                yield proxy
            finally:
                self._port = self.server.port

    def take_numbers(self, count: int) -> range:
        """Numbers for jobs that the caller is about to enqueue. Each must then run once."""
        numbers = range(self.numbered.stop, self.numbered.stop + count)
        self.numbered = range(numbers.stop)
        return numbers

    def fill(self, count: int, kind: str = "noop") -> range:
        numbers = self.take_numbers(count)
        self.call(enqueue_many, kind=kind, first=numbers.start, count=count)
        return numbers

    def drain(self, count: int, kind: str = "noop") -> float:
        """Enqueue a backlog, then start the workers. Returns jobs a second."""
        self.fill(count, kind)
        return self.run_backlog()

    def run_backlog(self) -> float:
        """Start the workers on all the numbered jobs, and check that each runs once. Returns jobs a second."""
        # Otherwise it is luck whether autovacuum has seen the backlog, and whether a checkpoint falls in the run.
        self.sql("ANALYZE")
        self.sql("CHECKPOINT")
        with self.workers():
            return self.rate(self.numbered)

    def warm_up(self) -> None:
        """Let the running workers finish starting, and run a few jobs."""
        self.fill(200)
        self.wait_until_stored()
        self._workers.wait_until_idle()

    def rate(self, numbers: range) -> float:
        """Wait for these jobs, the latest enqueued. Returns jobs a second, from first start to last stored outcome."""
        self.wait_until_stored()
        if not self.contender.outcomes:
            return len(numbers) / (self.ledger.last_start(numbers) - self.ledger.first_start(numbers))
        # The commit's own time: a queue's finished_at may be taken long before the outcome is safe.
        last_commit = self.sql(f"SELECT max(pg_xact_commit_timestamp(xmin)) FROM {self.contender.outcomes}")
        return len(numbers) / (last_commit.timestamp() - self.ledger.first_start(numbers))

    def wait_until_started(self, each_poll: Callable[[], object] = lambda: None) -> None:
        """Wait for every numbered job to start, without a query."""
        waiting_for, since = 0, time.monotonic()
        while (number := self.ledger.first_not_run(self.numbered[waiting_for:])) is not None:
            if number != waiting_for:
                waiting_for, since = number, time.monotonic()
            self._pause(since, f"job {number} has not started")
            each_poll()

    def wait_until_stored(self) -> None:
        self.wait_until_started()
        since = time.monotonic()
        time.sleep(POLL_SECONDS)  # so that counting does not compete with the last batch
        while (missing := len(self.numbered) - self._count_outcomes()) > 0:
            self._pause(since, f"{missing} jobs are not stored as having succeeded at the first attempt")

    def check_ran_once(self) -> None:
        if wrong := len(self.numbered) - self.ledger.count_run_once(self.numbered):
            raise BenchmarkError(f"{self.contender.name}: {wrong} of {len(self.numbered)} jobs did not run once.")

    def _count_outcomes(self) -> int:
        if not self.contender.outcomes:
            return self.ledger.count_run_once(self.numbered)
        return self.sql(f"SELECT count(*) FROM {self.contender.outcomes}")

    def _pause(self, since: float, problem: str) -> None:
        self._workers.check_alive()
        if time.monotonic() - since > PATIENCE_SECONDS:
            raise BenchmarkError(f"{self.contender.name} has stalled: {problem}.\n{tail(self._workers.log)}")
        time.sleep(POLL_SECONDS)

    def _run(self, *command) -> None:
        log = self.folder / "commands.log"
        process = self._start(command, log)
        try:
            if process.wait() != 0:
                raise BenchmarkError(f"{self.contender.name}: {command[1]} failed:\n{tail(log)}")
        finally:
            process.kill()

    def _start(self, command, log: Path) -> subprocess.Popen:
        python = peer_python() if self.contender.is_peer else sys.executable
        with log.open("ab") as output:
            return subprocess.Popen(
                [python, "-m", *command],
                cwd=tree_at(self.contender.revision) if self.contender.revision else CHECKOUT,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def _environment(self) -> dict[str, str]:
        database = {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": "127.0.0.1",
            "PORT": self._port,
            "USER": "postgres",
            "NAME": self.database,
            "CONN_MAX_AGE": self.contender.conn_max_age,
        }
        settings = {
            "DATABASES": {"default": database},
            "INSTALLED_APPS": [*self.contender.apps, "tests.benchmarks.project"],
            **self.contender.settings,
        }
        return {
            # The caller's shell must not tune a queue or redirect a connection.
            **{name: value for name, value in os.environ.items() if not name.startswith(("JOBMASTER_", "PG"))},
            "DJANGO_SETTINGS_MODULE": "tests.benchmarks.project.settings",
            "BENCH_SETTINGS": json.dumps(settings),
            "BENCH_DATABASE_URL": self.server.url(self.database),
            "BENCH_DRIVER": self.contender.driver,
            "BENCH_LEDGER": str(self.folder / "ledger"),
        }


def install_without_django():
    current_driver().install()


def enqueue_many(kind, first, count):
    current_driver().enqueue_many(kind, range(first, first + count))
