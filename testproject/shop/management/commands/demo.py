import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, call_command

from testproject.shop import jobs
from testproject.shop.models import Customer, Product
from testproject.shop.orders import place_random_order

TEAS = {"Assam": "6.50", "Darjeeling": "9.80", "Sencha": "8.20", "Oolong": "11.00", "Rooibos": "4.90"}


class Command(BaseCommand):
    help = "Set up the shop, and run it with its workers until Ctrl-C."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="The first port to try.")
        parser.add_argument("--workers", type=int, default=1)

    def handle(self, *args: Any, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        add_samples()
        password = reset_admin_password()
        port = free_port(options["port"])
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.default_int_handler)
        with ExitStack() as stack:
            self._children: list[subprocess.Popen[bytes]] = []
            stack.callback(self._stop_children)
            environment = {"SECRET_KEY": secrets.token_urlsafe(50)}
            # The pages refresh themselves, and the server's request log would bury the workers' lines.
            log = stack.enter_context((settings.BASE_DIR / "demo-site.log").open("w"))
            self._start("runserver", f"127.0.0.1:{port}", "--noreload", environment=environment, output=log)
            for _ in range(options["workers"]):
                self._start("jobmaster_worker", environment=environment)
            try:
                self._watch(port, password)
            except KeyboardInterrupt:
                signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _start(self, *arguments: str, environment: dict[str, str], output: Any = None) -> None:
        command = [sys.executable, str(settings.BASE_DIR / "manage.py"), *arguments]
        self._children.append(
            subprocess.Popen(
                command, env=os.environ | environment, stdout=output, stderr=output, start_new_session=True
            )
        )

    def _watch(self, port: int, password: str) -> None:
        announce_at: float | None = time.monotonic() + 2
        while all(child.poll() is None for child in self._children):
            if announce_at and time.monotonic() > announce_at and is_taken(port):
                announce_at = None
                self.stdout.write(
                    f"\n  Shop:      http://127.0.0.1:{port}/\n"
                    f"  Dashboard: http://127.0.0.1:{port}/admin/jobmaster/\n"
                    f"  Log in as admin, with the password {password}\n"
                    "  Ctrl-C stops everything.\n\n"
                )
                self.stdout.flush()
            time.sleep(0.2)
        raise CommandError("A part of the demo has stopped. Its last words are above, or in demo-site.log.")

    def _stop_children(self) -> None:
        for child in self._children:
            child.terminate()
        for child in self._children:
            child.wait()


def add_samples() -> None:
    if Customer.objects.exists():
        return
    Product.objects.bulk_create(Product(name=name, price=Decimal(price)) for name, price in TEAS.items())
    Customer.objects.bulk_create(Customer(name=f"Tea room {n}", email=f"room{n}@example.com") for n in range(1, 31))
    for _ in range(150):
        place_random_order()
    jobs.run_billing.enqueue()
    jobs.reindex_catalogue.using(run_after="1h", unique_key="nightly").enqueue()
    # There is no such order, so the admin has a traceback to show.
    jobs.send_receipt.using(max_retries=1, retry_delay="2s").enqueue(0)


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
