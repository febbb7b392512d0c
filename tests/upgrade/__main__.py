"""Remakes tests/upgrade/released/ with the code of a git revision: `python -m tests.upgrade 4ae0cc4`.

On SQLite and on PostgreSQL, that code migrates an empty project and lives through `history.py`. Then it reads the dump
back through `reading.py`. For each database this stores:

    schema.sql              what its migration creates
    default.sql, other.sql  the rows of the two databases
    read.json               what it read
    about.json              the revision, and when it wrote

Run it after changing the history, the reading or the project, and never to make a failing test pass with newer code.
It needs git's history and PostgreSQL's server binaries. The tests need only the stored files.
"""

import json
import socket
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.support.postgres import PostgresServer
from tests.upgrade import dumps
from tests.upgrade.site import ROOT, Site

# Django's own table, which has to say that the migration has been applied.
MIGRATIONS_TABLE = {
    "sqlite": "CREATE TABLE django_migrations (id integer PRIMARY KEY, app text, name text, applied datetime);\n",
    "postgresql": "CREATE TABLE django_migrations (id serial PRIMARY KEY, app text, name text, applied timestamptz);\n",
}


def anonymous(text, code):
    """Tracebacks and workers' rows name the machine that wrote them."""
    places = {code: "/srv/library", sys.prefix: "/srv/venv", sys.base_prefix: "/srv/python", ROOT: "/srv/project"}
    for real, neutral in places.items():
        text = text.replace(f"{real}/", f"{neutral}/")
    for before, after in ("''", '":', " :"):
        text = text.replace(f"{before}{socket.gethostname()}{after}", f"{before}host{after}")
    return text


def in_lines(value, depth=3):
    """JSON with a line for each job, page and so on, so that it is short and a diff can be read."""
    if not depth or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if isinstance(value, list):
        return "[\n" + ",\n".join(in_lines(item, 0) for item in value) + "]"
    deeper = {key: depth - 1 if depth == 3 or key in ("jobs", "schedules", "events") else 0 for key in value}
    return "{\n" + ",\n".join(f"{json.dumps(key)}:{in_lines(value[key], deeper[key])}" for key in value) + "}"


def remake(revision, code, server):
    writer, reader = (Site(Path(tempfile.mkdtemp(dir=code)), server, code) for _ in range(2))
    writer.stored.mkdir(parents=True, exist_ok=True)

    def store(name, text):
        (writer.stored / name).write_text(anonymous(text, code), encoding="utf-8")

    writer.migrate()
    writer.call("history.write", version="web")
    store("about.json", json.dumps({"revision": revision, "written_at": datetime.now(UTC).isoformat()}) + "\n")
    store("schema.sql", writer.first_migration() + MIGRATIONS_TABLE[writer.stored.name])
    for alias, database in writer.databases.items():
        store(f"{alias}.sql", dumps.dump_rows(database))

    reader.load()
    assert dumps.schema(reader.databases["default"]) == dumps.schema(writer.databases["default"])
    reader.migrate()
    store("read.json", dumps.shifted(in_lines(reader.call("reading.everything")), -reader.days) + "\n")
    print(f"Wrote {writer.stored.relative_to(ROOT)}")


def main(revision):
    with tempfile.TemporaryDirectory() as name, PostgresServer() as server:
        package = subprocess.check_output(["git", "archive", revision, "jobmaster"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", name], input=package, check=True)
        remake(revision, Path(name), None)
        remake(revision, Path(name), server)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
