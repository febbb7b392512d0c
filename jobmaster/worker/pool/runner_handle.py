"""The supervisor's side of one runner: what it has been given, and stopping it."""

import math
import os
import signal
import socket
import time
from collections import deque
from contextlib import ExitStack, suppress
from itertools import count
from typing import Protocol

from jobmaster.telemetry import processes
from jobmaster.values.attempts import Claim, Ending, LogLine, Outcome
from jobmaster.values.durations import format_duration
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.runner.forkserver import FORK_FAILED, ForkServer, kill_group
from jobmaster.worker.runner.protocol import READ_SIZE, STOP_SIGNAL, TICKET, TIMEOUT_SIGNAL, FrameReader, Message, frame

# A job that has run this long is slow: what waits behind it is taken back.
SLOW = 0.02
# A runner that neither starts up nor takes its job for this long is frozen.
_UNRESPONSIVE = 5.0
# How long the outcome of a dead runner's job waits for word that its statements have ended.
_WAIT_FOR_STATEMENTS = 2.0
_numbers = count()


class RunnerOwner(Protocol):
    def finished(self, claims: list[Claim]) -> None: ...
    def returned(self, claims: list[Claim]) -> None: ...
    def has_news(self, claim: Claim) -> None: ...
    def has_trouble(self, code: str, text: str) -> None: ...


class RunnerHandle:
    kind = RunnerKind.EXCLUSIVE

    def __init__(self, owner: RunnerOwner, loop: EventLoop, forkserver: ForkServer) -> None:
        """Raises OSError, and leaves nothing open, if there is no room for another runner."""
        self.number = next(_numbers)
        # The first has begun, or is about to.
        self.jobs: deque[Claim] = deque()
        # Kept free for a job whose start is being recorded.
        self.is_reserved = False
        self.is_dead = False
        self.active_at = time.monotonic()
        # Why it ended before it was ready, if it did.
        self.start_error = ""
        # It may be given to another while it has no jobs.
        self.owner = owner
        self._loop = loop
        self._pid = 0
        self._next_ticket = 0
        self._tickets_are_out = False
        self._waiting_since = 0.0
        self._stop: tuple[str, str] | None = None
        self._kill_at = math.inf
        # When its process was killed, or found to have gone.
        self._gone_at = 0.0
        # How long it may take to be ready, and to be reported dead once it is gone.
        self._time_to_start, self._time_to_end = _UNRESPONSIVE, _WAIT_FOR_STATEMENTS
        self._early_outcome: Outcome | None = None
        self._reader, self._unsent = FrameReader(), bytearray()
        self._awaits_room = False
        with ExitStack() as opened:
            self._messages, theirs = map(opened.enter_context, socket.socketpair())
            self._ticket_writer, self._ticket_reader = map(opened.enter_context, socket.socketpair())
            self._messages.setblocking(False)
            # Whatever the project has told socket.setdefaulttimeout().
            self._ticket_writer.setblocking(True)
            self._ticket_reader.setblocking(True)
            forkserver.spawn(self.number, theirs, self._ticket_reader)
            loop.watch(self._messages, self._on_ready)
            theirs.close()
            opened.pop_all()

    @property
    def is_starting(self) -> bool:
        return not self._pid

    @property
    def is_available(self) -> bool:
        """It is idle, or going through jobs quickly."""
        is_on_slow_job = self.jobs and (not self._tickets_are_out or self._waiting_since)
        return bool(self._pid) and not (self._stop or self.is_reserved or self._gone_at or is_on_slow_job)

    def give(self, claims: list[Claim], max_result_bytes: int, start_by: float = math.inf) -> None:
        # Until its outcome says better, a job is taken to begin when it is given, or when the one before it ends.
        now = time.monotonic()
        for claim in claims:
            claim.started_at = now
        self.jobs += claims
        first = self._next_ticket
        self._unsent += frame((first, [tuple(claim.job) for claim in claims], max_result_bytes, start_by))
        self._flush()
        self._next_ticket += len(claims)
        self._issue(range(first, self._next_ticket))

    def _issue(self, numbers: range) -> None:
        self._ticket_writer.sendall(b"".join(map(TICKET.pack, numbers)))
        self._tickets_are_out = True

    def _take_tickets(self) -> bytes:
        self._tickets_are_out = False
        tickets = b""
        with suppress(BlockingIOError):
            while True:
                tickets += self._ticket_reader.recv(READ_SIZE, socket.MSG_DONTWAIT)
        return tickets

    def take_back(self) -> None:
        """Return to the owner every job that has not begun. Those left have."""
        if self._tickets_are_out:
            self._return_last(len(self._take_tickets()) // TICKET.size)
            self._waiting_since = 0

    def _return_last(self, number: int) -> None:
        if unstarted := [self.jobs.pop() for _ in range(number)]:
            self.owner.returned(unstarted[::-1])

    def _flush(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            del self._unsent[: self._messages.send(self._unsent)]
        if self._awaits_room != bool(self._unsent):
            self._awaits_room = bool(self._unsent)
            self._loop.watch(self._messages, self._on_ready, for_writing=self._awaits_room)

    def _on_ready(self) -> None:
        if not self.is_dead:
            if self._unsent:
                self._flush()
            self._read()

    def _read(self) -> bool:
        """Returns whether there was anything."""
        try:
            data = self._messages.recv(READ_SIZE)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            # The fork server will say how it ended.
            self._loop.forget(self._messages)
            self._gone_at = self._gone_at or time.monotonic()
            return False
        done, jobs = [], self.jobs
        for message in self._reader.feed(data):
            kind = message[0]
            if kind == Message.DONE and self._stop:
                # Its children, its threads and their statements have yet to end.
                jobs[0].started_at, self._early_outcome = message[1], Outcome(*message[3:])
                self._kill_at = 0
            elif kind == Message.DONE:
                claim = jobs.popleft()
                claim.started_at, claim.finished_at = message[1:3]
                claim.ending, claim.result, claim.error, claim.traceback, claim.delay = message[3:]
                self._early_outcome = None
                if jobs:
                    jobs[0].started_at = max(jobs[0].started_at, claim.finished_at)
                done.append(claim)
            elif kind == Message.READY:
                self._pid = message[1]
            elif kind == Message.PREPARING:
                self._time_to_start += processes.TIME_TO_START
            elif kind == Message.LEAVING:
                self._gone_at = self._gone_at or time.monotonic()
                self._time_to_end = processes.TIME_TO_STOP
            elif kind == Message.ENDED:
                self._early_outcome = Outcome(*message[1:])
            elif kind == Message.NO_ROOM:
                self.owner.has_trouble("out_of_connections", message[1])
            elif kind == Message.PROGRESS:
                jobs[0].progress = message[1]
                self.owner.has_news(jobs[0])
            else:
                jobs[0].logs.append(LogLine(*message[1:]))
                self.owner.has_news(jobs[0])
        if done:
            self.active_at, self._waiting_since = done[-1].finished_at, 0
            self.owner.finished(done)
        return True

    @property
    def next_look(self) -> float:
        """When `police` may next have something to do."""
        if self.is_dead:
            return math.inf
        if self._gone_at:
            return 0 if self._tickets_are_out else self._gone_at + self._time_to_end
        if self._stop:
            return self._kill_at
        if not self.jobs:
            return math.inf
        return self.jobs[0].started_at + SLOW + (0 if self._tickets_are_out else self.jobs[0].job.timeout)

    def police(self, now: float) -> None:
        if self.is_starting and now - self.active_at > self._time_to_start:
            self.kill()
        if now < self.next_look:
            return
        if self._gone_at and self._tickets_are_out:
            self.take_back()
        elif self._gone_at:
            self._kill_group()
            self.ended(-signal.SIGKILL)
        elif self._stop:
            # Even if the job has ended: it may have left children, or anything half done.
            self.kill()
        elif self._tickets_are_out:
            self._look_in(now)
        else:
            self.stop(self.jobs[0], Ending.TIMEOUT, _timed_out(self.jobs[0]))

    def _look_in(self, now: float) -> None:
        """The job seems slow. It may also be that the runner has not got to it, or that its outcome is on the way."""
        tickets = self._take_tickets()
        unstarted = len(tickets) // TICKET.size
        if unstarted < len(self.jobs):
            self._waiting_since = 0
            self._return_last(unstarted)
        else:
            if self._waiting_since and now - self._waiting_since > _UNRESPONSIVE:
                self._return_last(unstarted)
                self.kill()
                return
            self._return_last(unstarted - 1)
            first = TICKET.unpack_from(tickets)[0]
            self._issue(range(first, first + 1))
            self.jobs[0].started_at, self._waiting_since = now, self._waiting_since or now

    @property
    def slow_jobs(self) -> tuple[Claim, ...]:
        """The job that is known to have begun, and to take a while."""
        return (self.jobs[0],) if self.jobs and not self._tickets_are_out else ()

    def stop(self, claim: Claim | None, ending: str, error: str) -> None:
        """Raise inside the running job, if it is `claim` or no claim is given, and kill the runner after its grace."""
        if self._gone_at or self._stop:
            return
        self.take_back()
        # Only the last job left can still be running. The outcomes of the others are already in the socket.
        while self._read() and len(self.jobs) > 1:
            pass
        if self.jobs and claim in (None, self.jobs[0]) and not self._gone_at:
            self._stop, self._kill_at = (ending, error), time.monotonic() + self.jobs[0].job.stop_grace
            with suppress(ProcessLookupError):
                os.kill(self._pid, TIMEOUT_SIGNAL if ending == Ending.TIMEOUT else STOP_SIGNAL)

    def kill(self) -> None:
        """If a job has begun, its outcome follows when the fork server says that nothing of it is left."""
        if self.is_dead:
            return
        self._kill_group()
        self._gone_at = self._gone_at or time.monotonic()
        self.take_back()
        while self._read():
            pass
        if not self.jobs:
            self.ended(-signal.SIGKILL)

    def dismiss(self) -> None:
        """Hang up on one that has no job. It tells the project's hooks, and exits or dies by its own timer."""
        self.ended(0)

    def _kill_group(self) -> None:
        if self._pid:
            kill_group(self._pid)

    def ended(self, exit_code: int) -> None:
        """The process is gone, or has been sent SIGKILL."""
        if self.is_dead:
            return
        self.take_back()
        while self._read():
            pass
        now = time.monotonic()
        self.is_dead, self._gone_at = True, self._gone_at or now
        if self.is_starting:
            self.start_error = _died(exit_code)
        self._loop.forget(self._messages)
        for sock in (self._messages, self._ticket_writer, self._ticket_reader):
            sock.close()
        for claim in self.jobs:
            is_overdue = self._gone_at - claim.started_at > claim.job.timeout + claim.job.stop_grace
            ending, error = (Ending.TIMEOUT, _timed_out(claim)) if is_overdue else (Ending.CRASHED, _died(exit_code))
            ending, error = self._stop or (ending, error)
            if outcome := self._early_outcome:
                claim.traceback = outcome.traceback
                if outcome.ending != Ending.INTERRUPTED:
                    ending, claim.result, error, _, claim.delay = outcome
            self.owner.finished([claim.end(ending, now, error)])
        self.jobs.clear()


def _timed_out(claim: Claim) -> str:
    return f"Timed out after {format_duration(claim.job.timeout)}."


def _died(exit_code: int) -> str:
    if exit_code >= FORK_FAILED:
        return f"Its process could not be started: {os.strerror(exit_code - FORK_FAILED)}."
    if exit_code >= 0:
        return f"Its process exited with code {exit_code}."
    names = {known.value: known.name for known in signal.Signals}
    return f"Its process was killed by {names.get(-exit_code, f'signal {-exit_code}')}."
