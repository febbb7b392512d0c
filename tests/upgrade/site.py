"""The project on two databases of its own, and commands on it as real processes."""

import json
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from uuid import uuid4

from tests.upgrade import dumps

ROOT = Path(__file__).resolve().parents[2]
RELEASED = Path(__file__).with_name("released")
PATIENCE = 180


class Site:
    """On SQLite, unless given a PostgresServer. `code` is the folder that has the package `jobmaster`."""

    def __init__(self, folder, server=None, code=ROOT):
        self.folder, self.code = folder, code
        self.databases = {alias: self._create(alias, server) for alias in ("default", "other")}
        self.stored = RELEASED / dumps.vendor(self.databases["default"])
        self.ledger = folder / "ledger"
        self.days = 0

    def _create(self, alias, server):
        if not server:
            return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.folder / f"{alias}.sqlite3")}
        server.create_database(name := f"{alias}_{uuid4().hex}")
        place = {"HOST": "127.0.0.1", "PORT": server.port, "USER": "postgres"}
        return {"ENGINE": "django.db.backends.postgresql", "NAME": name, **place}

    def load(self):
        """Fill the databases with what the released code wrote, as if it had done so yesterday."""
        about = json.loads((self.stored / "about.json").read_text())
        self.days = dumps.days_to_shift(datetime.fromisoformat(about["written_at"]))
        for alias, database in self.databases.items():
            dumps.load(database, self.text_of("schema.sql") + self.text_of(f"{alias}.sql"))

    def text_of(self, name):
        """One of the stored files, with its times shifted as those in the databases are."""
        return dumps.shifted((self.stored / name).read_text(encoding="utf-8"), self.days)

    def first_migration(self):
        """Its SQL, without comments or a transaction."""
        lines = self.manage("sqlmigrate", "jobmaster", "0001_initial").splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith(("--", "BEGIN", "COMMIT")))

    def migrate(self):
        self.manage("migrate")
        self.manage("migrate", "jobmaster", "--database", "other")

    def manage(self, *arguments, version="upgraded"):
        """Run a command that must succeed, and return its output."""
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "tests.upgrade.project.settings",
            "PYTHONPATH": str(ROOT),
            "PYTHONDONTWRITEBYTECODE": "",
            "UPGRADE_DATABASES": json.dumps(self.databases),
            "UPGRADE_LEDGER": str(self.ledger),
            "UPGRADE_VERSION": version,
        }
        command = [sys.executable, "-m", "django", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.code, env=environment, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, f"{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
        return done.stdout

    def call(self, function, *arguments, **options):
        """Call a function of this package, such as "reading.everything", in the project. Returns what it does."""
        answer = self.folder / "answer.json"
        script = f"""
import json, pathlib, tests.upgrade.{function.partition(".")[0]}
answer = tests.upgrade.{function}(*{arguments!r})
pathlib.Path({str(answer)!r}).write_text(json.dumps(answer, default=str))
"""
        self.manage("shell", "--no-imports", "--command", script, **options)
        return json.loads(answer.read_text())
