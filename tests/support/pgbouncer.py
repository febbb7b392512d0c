"""A real PgBouncer in transaction mode, in front of a throw-away server."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.postgres import PostgresServer, free_port, unprivileged, unprivileged_folder, wait_until_serving

# Round robin moves a client to another server connection whenever it can, which exposes any reliance on a session.
CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={server_port} user=postgres

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
server_login_retry = 1
max_client_conn = 500
"""


def find_pgbouncer() -> Path | None:
    # Debian installs it in /usr/sbin, which is not on an ordinary user's PATH.
    found = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    return Path(found) if found else None


class PgBouncer:
    """Listens on a free loopback port and forwards every database name."""

    def __init__(self, server: PostgresServer):
        binary = find_pgbouncer()
        if binary is None:
            raise RuntimeError("PgBouncer is not installed: found no pgbouncer on the PATH or in /usr/sbin.")
        self.binary = binary
        self.server = server
        self.port = free_port()

    def __enter__(self):
        self._folder = unprivileged_folder("jobmaster-pgbouncer-")
        configuration = self._folder / "pgbouncer.ini"
        configuration.write_text(CONFIGURATION.format(server_port=self.server.port, port=self.port))
        configuration.chmod(0o644)
        log = self._folder / "pgbouncer.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [self.binary, configuration],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **unprivileged(),
            )
        try:
            wait_until_serving(self._process, self.url("postgres"), log)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        # Newer versions answer SIGTERM by waiting for their clients to leave.
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def url(self, name: str) -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{name}"
