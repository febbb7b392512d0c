"""What a running task sends in order to go on, which is held until the task has returned.

`retry()` and `replace()` send first and raise afterwards, so an `atomic()` in the task would roll back what they sent.
The next step of a chain is sent before the result is stored, so a crash between the two would fail or double it.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction

from jobmaster.exceptions import Resubmit
from jobmaster.integrations.celery import entries


@dataclass
class Run:
    job_id: str
    name: str
    request: dict[str, Any]
    # Its job shows none of its arguments.
    is_opaque: bool
    # The spellings of its `secret_args`, which no stored result may quote.
    secrets: set[str]
    retry: Resubmit | None = None
    held: list[Callable[[], object]] = field(default_factory=list)
    has_sent_next_step: bool = False
    is_replacing: bool = False
    is_handing_over: bool = False
    # The error of which Celery has told the result and the errbacks.
    reported: BaseException | None = None

    def __post_init__(self) -> None:
        # Celery 5.4 takes the next step off the request's list before it sends it.
        self._chain = list(self.request.get("chain") or ())
        self.next_step_ids = set(task_ids_in(self._chain[-1])) if self._chain else set()

    @property
    def task_id(self) -> str:
        return str(self.request["id"])

    def hand_over(self, store_result: Callable[[], object] = lambda: None) -> None:
        """Commit what is held together with the result, or nothing."""
        held, self.held = self.held, []

        def commit() -> None:
            entries.drop_broken_connection()
            with transaction.atomic(using=entries.database()):
                # The mark is there if a commit's reply was lost, or if a run that was given up for lost has gone on.
                if not held or self.retry or entries.mark_handed_over(self.job_id):
                    store_result()
                    for write in held:
                        write()

        self.is_handing_over = True
        try:
            entries.surely(commit)
        finally:
            self.is_handing_over = False

    def drop_next_step(self) -> None:
        """The task has failed after all, perhaps with only a part of a group sent."""
        if self.has_sent_next_step:
            self.held.clear()
        if self._chain:
            # So that the failure reaches every step.
            self.request["chain"][:] = self._chain


def task_ids_in(signature: dict[str, Any]) -> Iterator[str]:
    """Its own, or those of the tasks in a group, a chord or a chain."""
    if not signature.get("subtask_type"):
        yield from filter(None, [signature["options"].get("task_id")])
        return
    for part in filter(None, map(signature["kwargs"].get, ("tasks", "header", "body"))):
        for inner in [part] if isinstance(part, dict) else part:
            yield from task_ids_in(inner)


current_run: ContextVar[Run | None] = ContextVar("jobmaster_celery_run", default=None)
# A list, so that the outermost middleware sees what was begun in a copy of its context.
begun_runs: ContextVar[list[Run] | None] = ContextVar("jobmaster_celery_begun_runs", default=None)


def now_or_after_replacing(write: Callable[[], object]) -> None:
    if (run := current_run.get()) and run.is_replacing:
        run.held.append(write)
    else:
        write()


def hold_replacements(task: Any) -> None:
    plain = task.on_replace

    def on_replace(signature: Any) -> Any:
        if not (run := current_run.get()) or task.request.is_eager:
            return plain(signature)
        run.is_replacing = True
        try:
            return plain(signature)
        finally:
            run.is_replacing = False

    if "on_replace" not in vars(task):
        task.on_replace = on_replace
