"""What a measure is given: fresh sites on the run's one PostgreSQL server."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.benchmarks.contenders import JOBMASTER, Contender
from tests.benchmarks.site import Site
from tests.support.postgres import PostgresServer

# Durability, memory and autovacuum stay at PostgreSQL's defaults. Commit times say when an outcome was stored.
SERVER_SETTINGS = {"track_commit_timestamp": "on", "max_connections": 200}


class Bench:
    def __init__(self, server: PostgresServer, scale: float):
        self.server = server
        self.scale = scale
        self._templates = {}
        self._serial = itertools.count()

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    @contextlib.contextmanager
    def site(self, contender: Contender = JOBMASTER, seed: Callable | None = None) -> Iterator[Site]:
        """A migrated database of its own, dropped afterwards. seed(bench, site) runs once; each site gets a copy."""
        key = (repr(contender), seed)
        if key not in self._templates:
            with self._new_site(contender, template=None) as template:
                template.install()
                if seed:
                    seed(self, template)
            self._templates[key] = template.database
        with self._new_site(contender, self._templates[key]) as site:
            try:
                site.sql("CHECKPOINT")
                yield site
            finally:
                with self.server.connect() as connection:
                    connection.execute(f"DROP DATABASE {site.database} WITH (FORCE)")

    def drain(self, contender: Contender, count: int, kind: str = "noop") -> float:
        """Jobs a second through a backlog of this size, before scaling, on a fresh site."""
        with self.site(contender) as site:
            return site.drain(self.scaled(count), kind)

    @contextlib.contextmanager
    def _new_site(self, contender: Contender, template: str | None) -> Iterator[Site]:
        database = f"bench_{next(self._serial)}"
        self.server.create_database(database, template)
        with tempfile.TemporaryDirectory(prefix="jobmaster-bench-") as folder:
            yield Site(contender, self.server, database, Path(folder))
