"""A throw-away PostgreSQL server, made from the binaries that the system already has."""

import contextlib
import glob
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
from psycopg import sql

USUAL_FOLDERS = ("/usr/lib/postgresql/*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin")
PATIENCE_SECONDS = 120


def find_binaries(path: str | None = None) -> Path | None:
    """The folder that holds initdb and postgres, or None if no server is installed. `path` stands for the PATH."""
    folders = []
    if initdb := shutil.which("initdb", path=path):
        folders.append(Path(initdb).resolve().parent)
    if pg_config := shutil.which("pg_config", path=path):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            folders.append(Path(answer.stdout.strip()))
    for pattern in USUAL_FOLDERS:
        newest_first = sorted(glob.glob(pattern), key=lambda path: [*map(int, re.findall(r"\d+", path))], reverse=True)
        folders.extend(map(Path, newest_first))
    return next((folder for folder in folders if (folder / "initdb").exists() and (folder / "postgres").exists()), None)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged() -> dict:
    """Arguments for subprocess that give up root, as which neither PostgreSQL nor PgBouncer will run."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def unprivileged_folder(prefix: str) -> Path:
    """A temporary folder that belongs to the user whom unprivileged() names."""
    folder = Path(tempfile.mkdtemp(prefix=prefix))
    if account := unprivileged():
        os.chown(folder, account["user"], account["group"])
    return folder


def wait_until_serving(process: subprocess.Popen, url: str, log: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(psycopg.OperationalError):
            psycopg.connect(url, connect_timeout=2).close()
            return
        time.sleep(0.02)
    raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text(errors='replace')[-2000:]}")


class PostgresServer:
    """Listens on a free loopback port and trusts the superuser "postgres". It keeps its port across restarts."""

    def __init__(self, settings: dict | None = None):
        binaries = find_binaries()
        if binaries is None:
            raise RuntimeError("PostgreSQL is not installed: found no initdb on the PATH or in the usual folders.")
        self.binaries = binaries
        self.settings = dict(settings or {})
        self.port = free_port()
        self._folder = None
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self.close()

    def start(self) -> None:
        """Return once the server accepts connections. After stop() or crash() it has the same data."""
        if self._process is not None:
            return
        if self._folder is None:
            self._initialise()
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **self.settings}
        command = [self.binaries / "postgres", "-D", "data", *(f"--{key}={value}" for key, value in settings.items())]
        log = self._folder / "server.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                cwd=self._folder,
                # On macOS the server refuses to start without a valid locale.
                env={**os.environ, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **unprivileged(),
            )
        wait_until_serving(self._process, self.url("postgres"), log)

    def stop(self) -> None:
        """Fast shutdown: clients are disconnected and a checkpoint is written."""
        self._end(signal.SIGINT)

    def crash(self) -> None:
        """Immediate shutdown: nothing is flushed, and the next start replays the write-ahead log."""
        self._end(signal.SIGQUIT)

    def close(self) -> None:
        """Stop the server and delete its data."""
        self.crash()
        if self._folder is not None:
            shutil.rmtree(self._folder)
            self._folder = None

    def url(self, name: str) -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{name}"

    def connect(self, name: str = "postgres") -> psycopg.Connection:
        return psycopg.connect(self.url(name), autocommit=True)

    def create_database(self, name: str, template: str | None = None) -> str:
        statement = sql.SQL("CREATE DATABASE {} TEMPLATE {}")
        with self.connect() as connection:
            connection.execute(statement.format(sql.Identifier(name), sql.Identifier(template or "template1")))
        return self.url(name)

    def _initialise(self) -> None:
        self._folder = unprivileged_folder("jobmaster-postgres-")
        # --no-sync concerns only initdb's own files, not the server's durability.
        options = ["--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        initdb = subprocess.run(
            [self.binaries / "initdb", *options], cwd=self._folder, capture_output=True, text=True, **unprivileged()
        )
        if initdb.returncode != 0:
            raise RuntimeError(f"initdb failed:\n{initdb.stderr}")

    def _end(self, shutdown_mode: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(shutdown_mode)
            self._process.wait(PATIENCE_SECONDS)
            self._process = None
