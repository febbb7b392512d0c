"""Celery's signals for a worker and its processes."""

import logging
import os
from dataclasses import dataclass
from typing import Any

from celery import signals
from celery.app import trace

from jobmaster.integrations.celery import celery_internals, running
from jobmaster.integrations.celery.discovery import celery_apps
from jobmaster.integrations.celery.requests import hostname
from jobmaster.signals import process_started, process_stopping
from jobmaster.telemetry.observers import logger
from jobmaster.telemetry.processes import worker_changed


@dataclass(eq=False)
class Worker:
    """What receivers get in place of Celery's."""

    app: Any
    hostname: str


def connect() -> None:
    worker_changed.connect(_on_worker_changed)
    process_started.connect(_on_process_started)
    process_stopping.connect(_on_process_stopping)


def _on_worker_changed(phase: str, **kwargs: Any) -> None:
    for app in celery_apps()[:1]:
        worker = Worker(app, hostname())
        if phase == "starting":
            signals.celeryd_init.send(hostname(), instance=worker, conf=app.conf, options={})
            app.loader.on_worker_init()
            for error in celery_internals.send_past_the_fixup(signals.worker_init, worker):
                logger.error("A receiver of worker_init raised %r", error, exc_info=error)
            signals.celeryd_after_setup.send(hostname(), instance=worker, conf=app.conf)
        elif phase == "ready":
            signals.worker_ready.send(worker)
        elif phase == "stopping":
            signals.worker_shutting_down.send(hostname(), sig="SIGTERM", how="Warm", exitcode=0)
        else:
            signals.worker_shutdown.send(worker)


def _on_process_started(**kwargs: Any) -> None:
    running.is_in_worker = True
    celery_internals.forbid_waiting_for_results()
    if not trace.logger.level:
        # Its line for each success would be made only to be dropped.
        trace.logger.setLevel(logging.WARNING)
    if apps := celery_apps():
        for app in apps:
            celery_internals.forget_connections(app)
            app.loader.init_worker_process()
        apps[0].set_default()
        signals.worker_process_init.send(hostname())


def _on_process_stopping(**kwargs: Any) -> None:
    signals.worker_process_shutdown.send(hostname(), pid=os.getpid(), exitcode=0)
