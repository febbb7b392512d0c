"""What a running task sends in order to go on, which is held until the task has returned.

`retry()` and `replace()` send first and raise afterwards, so an `atomic()` in the task would roll back what they sent.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from jobmaster.exceptions import Resubmit


@dataclass
class Run:
    name: str
    request: dict[str, Any]
    # Its job shows none of its arguments.
    is_opaque: bool
    # The spellings of its `secret_args`, which no stored result may quote.
    secrets: set[str]
    retry: Resubmit | None = None
    held: list[Callable[[], object]] = field(default_factory=list)
    is_replacing: bool = False
    # The error of which Celery has told the result and the errbacks.
    reported: BaseException | None = None

    @property
    def task_id(self) -> str:
        return str(self.request["id"])


current_run: ContextVar[Run | None] = ContextVar("jobmaster_celery_run", default=None)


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
