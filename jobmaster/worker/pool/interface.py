"""All that the pool knows of a runner, whatever its kind."""

from collections.abc import Collection
from typing import Protocol

from jobmaster.values.attempts import Claim, Origin
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.pool.runner_process import RunnerOwner


class Seat(Protocol):
    """Room for a job: a whole runner, or a place in a shared one."""

    # Kept free for a job whose start is being recorded.
    is_reserved: bool

    @property
    def is_available(self) -> bool: ...

    def give(self, claims: list[Claim], origin: Origin) -> None: ...


class Handle(Seat, Protocol):
    kind: RunnerKind
    # Who hears of its jobs. It changes only while the runner has none.
    owner: RunnerOwner

    @property
    def jobs(self) -> Collection[Claim]: ...
    @property
    def slow_jobs(self) -> Collection[Claim]: ...
    @property
    def is_starting(self) -> bool: ...
    @property
    def is_dead(self) -> bool: ...
    @property
    def start_error(self) -> str: ...
    @property
    def active_at(self) -> float: ...
    @property
    def next_look(self) -> float: ...

    def take_back(self) -> None: ...
    def police(self, now: float) -> None: ...
    def stop(self, claim: Claim | None, ending: str, error: str) -> None: ...
    def kill(self) -> None: ...
    def dismiss(self) -> None: ...


class CrowdedHandle(Handle, Protocol):
    """A runner of shared jobs."""

    @property
    def is_open(self) -> bool: ...
    @property
    def load(self) -> int: ...
    @property
    def room(self) -> int: ...

    def reserve(self) -> Seat: ...
    def send_given(self) -> None: ...


def is_busy(runner: Handle) -> bool:
    return runner.is_reserved or bool(runner.jobs)
