"""A shared handle on real sockets, with the test in the runner's place."""

import signal
import time
from contextlib import ExitStack, closing

import pytest

from jobmaster.values.attempts import Claim, Ending, Outcome
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.pool import runner_process
from jobmaster.worker.pool.shared_handle import SharedHandle
from jobmaster.worker.runner.protocol import TICKET, Message, frame
from tests.worker.pool.test_runner_handle import BLANK, Owner
from tests.worker.stand_ins import ORIGIN

# The database makes no difference.
pytestmark = pytest.mark.direct


class ForkServer:
    def __init__(self, stack):
        self._stack = stack

    def spawn(self, number, kind, messages, tickets):
        self.messages, self.tickets = (self._stack.enter_context(one.dup()) for one in (messages, tickets))


def test_a_job_may_end_between_the_decision_to_kill_for_it_and_the_kill(monkeypatch):
    with ExitStack() as stack:
        owner, runner, loop = Owner(), ForkServer(stack), stack.enter_context(closing(EventLoop()))
        handle = SharedHandle(owner, loop, runner, RunnerKind.COROUTINES)
        last_words = frame((Message.DONE, 0, 1.0, 2.0, *Outcome(Ending.INTERRUPTED)))
        monkeypatch.setattr(runner_process, "kill_group", lambda pid: runner.messages.sendall(last_words))
        runner.messages.sendall(frame((Message.READY, 2**31 - 1)))
        loop.turn(0)
        job = BLANK._replace(timeout=60.0, stop_grace=0.0)
        late, neighbour = (Claim(job._replace(id=name), "token", "default", 0, 0) for name in ("late", "neighbour"))
        handle.give([late, neighbour], ORIGIN)
        handle.send_given()
        runner.tickets.recv(TICKET.size)
        handle.stop(late, Ending.CANCELLED, "Cancelled.")
        handle.police(time.monotonic())
        handle.ended(-signal.SIGKILL)
    assert owner.done == [late, neighbour]
    assert (late.ending, neighbour.ending, neighbour.runs_alone) == (Ending.CANCELLED, Ending.INTERRUPTED, False)
    assert "late would not stop" in neighbour.error
