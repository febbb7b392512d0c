import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, call_command

MANAGE = [sys.executable, str(settings.BASE_DIR / "manage.py")]
# A second installation of the shop. It has its own database and no web server, and dials in to the first.
BRANCH = {"DATABASE_URL": f"sqlite:///{settings.BASE_DIR / 'demo-branch.sqlite3'}"}


class Command(BaseCommand):
    help = "Set up the shop, and run it with its workers until Ctrl-C."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="The first port to try.")
        parser.add_argument("--workers", type=int, default=1)
        parser.add_argument("--no-branch", action="store_true", help="Leave out the second installation.")

    def handle(self, *args: Any, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        call_command("add_samples")
        has_branch = not options["no_branch"]
        if has_branch:
            for command in ("migrate", "add_samples"):
                subprocess.run([*MANAGE, command, "--verbosity=0"], env=os.environ | BRANCH, check=True)
        password = reset_admin_password()
        port = free_port(options["port"])
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.default_int_handler)
        with ExitStack() as stack:
            self._children: list[subprocess.Popen[bytes]] = []
            stack.callback(self._stop_children)
            environment = {"SECRET_KEY": secrets.token_urlsafe(50)}
            # To files, because their lines would bury the password.
            log = stack.enter_context(Path("demo-site.log").open("w"))
            token = secrets.token_urlsafe(32)
            hub = {"JOBMASTER_HUB__ENABLED": str(has_branch), "JOBMASTER_HUB__TOKENS__PRIMARY": token}
            self._start("runserver", f"127.0.0.1:{port}", "--noreload", environment=environment | hub, output=log)
            worker_log = stack.enter_context(Path("demo-worker.log").open("w"))
            for _ in range(options["workers"]):
                self._start("jobmaster_worker", environment=environment, output=worker_log)
            if has_branch:
                branch_log = stack.enter_context(Path("demo-branch.log").open("w"))
                for command in ("jobmaster_worker", "jobmaster_agent"):
                    self._start(command, environment=environment | branch_environment(port, token), output=branch_log)
            try:
                self._watch(port, password, has_branch)
            except KeyboardInterrupt:
                signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _start(self, *arguments: str, environment: dict[str, str], output: Any) -> None:
        command = [*MANAGE, *arguments]
        self._children.append(
            subprocess.Popen(
                command, env=os.environ | environment, stdout=output, stderr=output, start_new_session=True
            )
        )

    def _watch(self, port: int, password: str, has_branch: bool) -> None:
        fleet = f"  Agents:    http://127.0.0.1:{port}/admin/jobmaster/agent/\n" if has_branch else ""
        announce_at: float | None = time.monotonic() + 2
        site, *others = self._children
        while site.poll() is None:
            for child in [child for child in others if child.poll() is not None]:
                others.remove(child)
                self.stdout.write(
                    f"  Process {child.pid} has stopped, and the rest goes on. A demo-*.log has its last words.\n"
                    f"  To give the shop another worker: {' '.join(MANAGE)} jobmaster_worker"
                )
                self.stdout.flush()
            if announce_at and time.monotonic() > announce_at and is_taken(port):
                announce_at = None
                self.stdout.write(
                    f"\n  Shop:      http://127.0.0.1:{port}/\n"
                    f"  Dashboard: http://127.0.0.1:{port}/admin/jobmaster/\n{fleet}"
                    f"  Log in as admin, with the password {password}\n"
                    "  Watch the worker with: tail -f demo-worker.log\n"
                    "  Ctrl-C stops everything.\n\n"
                )
                self.stdout.flush()
            time.sleep(0.2)
        raise CommandError("The site has stopped. Its last words are in demo-site.log.")

    def _stop_children(self) -> None:
        # The site goes last, so that the agent can say goodbye to it.
        for group in (self._children[1:], self._children[:1]):
            for child in group:
                child.terminate()
            for child in group:
                child.wait()


def branch_environment(port: int, token: str) -> dict[str, str]:
    agent = {
        "HUB_URL": f"http://127.0.0.1:{port}/jobmaster/agents/",
        "NAME": "branch",
        "TOKEN": token,
        "IS_JOB_TYPE_ALLOWED": "testproject.shop.*",
        "SHARE_PAYLOADS": "true",
    }
    return BRANCH | {f"JOBMASTER_AGENT__{key}": value for key, value in agent.items()}


def reset_admin_password() -> str:
    password = secrets.token_urlsafe(12)
    admin, _ = User.objects.update_or_create(username="admin", defaults={"is_staff": True, "is_superuser": True})
    admin.set_password(password)
    admin.save()
    return password


def is_taken(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False


def free_port(first: int) -> int:
    return next(port for port in range(first, 65536) if not is_taken(port))
