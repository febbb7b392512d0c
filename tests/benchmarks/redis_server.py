"""A throw-away Redis on a free loopback port, for Celery's own worker in a benchmark."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager

from tests.benchmarks.workers import BenchmarkError
from tests.support.postgres import free_port
from tests.support.waiting import wait_for


@contextmanager
def redis_server():
    """Yields its URL."""
    if not shutil.which("redis-server"):
        raise BenchmarkError("redis-server is not installed.")
    port = free_port()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                wait_for(is_listening)
                yield f"redis://127.0.0.1:{port}"
            finally:
                server.kill()
