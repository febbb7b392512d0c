"""A handle on real sockets, with the test in the runner's place and in charge of the clock."""

import errno
import os
import resource
import signal
import socket
import subprocess
from contextlib import ExitStack
from functools import partial

import psutil
import pytest

from jobmaster.values.attempts import Assignment, Claim, Ending, Outcome, Permit
from jobmaster.values.options import NEVER
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.pool.runner_handle import SLOW, RunnerHandle
from jobmaster.worker.runner.forkserver import FORK_FAILED
from jobmaster.worker.runner.protocol import BACKSTOP, STOP_SIGNAL, TICKET, TIMEOUT_SIGNAL, FrameReader, Message, frame
from tests.worker.stand_ins import ORIGIN

# The database makes no difference.
pytestmark = pytest.mark.direct
BLANK = Assignment(*[None] * len(Assignment._fields))


class Owner:
    def __init__(self):
        self.done, self.back, self.news, self.troubles = [], [], [], []
        self.finished, self.returned, self.has_news = self.done.extend, self.back.extend, self.news.append

    def has_trouble(self, code, text):
        self.troubles.append((code, text))


class Rig:
    """It is the fork server too. Its process is there only to take the signals."""

    def __init__(self, clock, stack):
        self.clock, self.owner, self.loop, self._stack = clock, Owner(), EventLoop(), stack
        stack.callback(self.loop.close)
        self.handle = RunnerHandle(self.owner, self.loop, self)
        stack.callback(self.handle.ended, 0)

    def spawn(self, number, kind, messages, tickets):
        self.messages = self._stack.enter_context(messages.dup())
        self.tickets = self._stack.enter_context(tickets.dup())

    def start(self):
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [TIMEOUT_SIGNAL, STOP_SIGNAL])
        self.process = self._stack.enter_context(subprocess.Popen(["sleep", "600"], start_new_session=True))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._stack.callback(self.process.kill)
        self.say(Message.READY, self.process.pid)

    def say(self, *message):
        self.messages.sendall(frame(message))
        self.loop.turn(0)

    def give(self, number=1, timeout=60.0, stop_grace=1.0):
        job = BLANK._replace(timeout=timeout, stop_grace=stop_grace)
        claims = [Claim(job, "token", "default", 0, self.clock.now) for _ in range(number)]
        self.handle.give(claims, ORIGIN)
        return claims

    def take_ticket(self):
        self.tickets.recv(TICKET.size, socket.MSG_DONTWAIT)

    def begin(self, **options):
        """One job, which is seen to have begun."""
        (claim,) = self.give(**options)
        self.take_ticket()
        self.wait(SLOW * 2)
        return claim

    def finish(self, ending=Ending.SUCCEEDED, **fields):
        self.say(Message.DONE, self.handle.jobs[0].started_at, self.clock.now, *Outcome(ending, **fields))

    def wait(self, seconds):
        self.handle.police(self.clock.advance(seconds))

    def was_killed(self):
        return self.process.wait(10) == -signal.SIGKILL

    @property
    def outcomes(self):
        return [(claim.ending, claim.error) for claim in self.owner.done]


@pytest.fixture
def starting(clock):
    with ExitStack() as stack:
        yield Rig(clock, stack)


@pytest.fixture
def rig(starting):
    starting.start()
    return starting


@pytest.fixture
def sent(monkeypatch):
    """The signals sent to single processes and to groups, in order. They are delivered too."""
    numbers = []

    def note(send, pid, number):
        numbers.append(number)
        send(pid, number)

    for name in ("kill", "killpg"):
        monkeypatch.setattr(os, name, partial(note, getattr(os, name)))
    return numbers


def test_outcomes_and_news_go_to_the_current_owner(rig):
    first_owner, rig.owner = rig.owner, Owner()
    rig.handle.owner = rig.owner
    first, second = rig.give(2)
    rig.take_ticket()
    rig.say(Message.LOG, 1.0, 20, "shop", "hello")
    rig.say(Message.NO_ROOM, "too many clients")
    rig.finish(result="1")
    rig.say(Message.PROGRESS, {"done": 1})
    assert (rig.owner.done, rig.owner.news, first_owner.done) == ([first], [first, second], [])
    assert (first.result, first.logs[0].message, second.progress) == ("1", "hello", {"done": 1})
    assert rig.owner.troubles == [("out_of_connections", "too many clients")]


def test_what_waits_behind_a_slow_job_is_taken_back(rig):
    slow, *behind = rig.give(3)
    rig.take_ticket()
    rig.wait(SLOW / 2)
    assert (rig.owner.back, rig.handle.is_available) == ([], True)
    rig.wait(SLOW)
    assert (rig.owner.back, rig.handle.slow_jobs, rig.handle.is_available) == (behind, (slow,), False)
    rig.finish()
    assert rig.handle.is_available


def test_a_runner_that_takes_no_ticket_is_killed_at_no_cost_to_its_job(rig):
    claims = rig.give(timeout=1)
    rig.wait(2)
    rig.wait(2)
    assert not rig.handle.is_dead
    rig.wait(4)
    assert (rig.owner.back, rig.outcomes, rig.handle.is_dead, rig.was_killed()) == (claims, [], True, True)


@pytest.mark.parametrize("grace", [0.25, 30])
def test_a_timeout_is_a_signal_and_after_the_jobs_own_grace_a_kill(rig, sent, grace):
    rig.begin(timeout=10, stop_grace=grace)
    rig.wait(9.9)
    assert not sent
    rig.wait(0.2)
    rig.wait(grace - 0.01)
    assert sent == [TIMEOUT_SIGNAL]
    rig.wait(0.02)
    assert (sent, rig.was_killed(), rig.outcomes) == ([TIMEOUT_SIGNAL, signal.SIGKILL], True, [])
    rig.handle.ended(-signal.SIGKILL)
    assert rig.outcomes == [(Ending.TIMEOUT, "Timed out after 10s.")]


def test_a_job_with_no_timeout_is_left_alone(rig, sent):
    rig.begin(timeout=NEVER)
    rig.wait(10 * 365 * 86400)
    rig.finish()
    assert (sent, rig.outcomes) == ([], [(Ending.SUCCEEDED, "")])


def test_a_stopped_jobs_outcome_waits_until_nothing_of_it_is_left(rig, sent):
    claim = rig.begin(stop_grace=30)
    rig.handle.stop(claim, Ending.CANCELLED, "Cancelled.")
    rig.finish(Ending.INTERRUPTED, error="signalled", traceback="where it was")
    rig.wait(0)
    assert (sent, rig.outcomes, rig.handle.is_available) == ([STOP_SIGNAL, signal.SIGKILL], [], False)
    rig.handle.ended(0)
    assert (rig.outcomes, claim.traceback) == ([(Ending.CANCELLED, "Cancelled.")], "where it was")


def test_but_not_for_a_database_that_is_silent(rig):
    rig.handle.stop(rig.begin(), Ending.INTERRUPTED, "The lease ran out.")
    for _ in range(3):
        assert not rig.outcomes
        rig.handle.kill()
        rig.wait(0.7)
    assert (rig.outcomes, rig.handle.is_dead) == ([(Ending.INTERRUPTED, "The lease ran out.")], True)


def test_a_job_that_ended_before_the_signal_keeps_its_outcome(rig):
    claim = rig.begin()
    rig.handle.stop(claim, Ending.CANCELLED, "Cancelled.")
    rig.finish(result="1")
    rig.handle.ended(0)
    assert (rig.outcomes, claim.result) == ([(Ending.SUCCEEDED, "")], "1")


def test_a_stop_for_a_job_that_has_ended_spares_the_next(rig, sent):
    first, second = rig.give(2)
    rig.take_ticket()
    rig.take_ticket()
    rig.messages.sendall(frame((Message.DONE, 0.0, 0.0, *Outcome(Ending.SUCCEEDED))))
    rig.handle.stop(first, Ending.CANCELLED, "Cancelled.")
    assert (sent, rig.owner.done, list(rig.handle.jobs)) == ([], [first], [second])


def test_a_crash_is_charged_to_the_job_that_had_begun_and_to_no_other(rig, sent):
    _, *behind = rig.give(3, timeout=1)
    rig.take_ticket()
    rig.messages.close()
    rig.loop.turn(0)
    rig.wait(0)
    assert (rig.owner.back, rig.handle.is_available) == (behind, False)
    # Its timeout passes while its statements are being ended.
    rig.wait(1.9)
    rig.handle.ended(-signal.SIGSEGV)
    assert (sent, rig.outcomes) == ([], [(Ending.CRASHED, "Its process was killed by SIGSEGV.")])


@pytest.mark.parametrize(("seconds", "ending"), [(39, Ending.CRASHED), (41, Ending.TIMEOUT)])
def test_a_death_after_the_timeout_and_the_grace_is_the_kernel_timers_work(rig, seconds, ending):
    claim = rig.begin(timeout=10, stop_grace=30)
    rig.clock.advance(seconds)
    rig.handle.ended(-signal.SIGKILL)
    assert claim.ending == ending


def test_an_outcome_that_was_sent_ahead_outlives_its_runner(rig):
    rig.begin()
    rig.say(Message.ENDED, *Outcome(Ending.FATAL, error="refused"))
    rig.handle.ended(-signal.SIGKILL)
    assert rig.outcomes == [(Ending.FATAL, "refused")]


def test_a_fork_that_failed_says_why(starting):
    starting.handle.ended(FORK_FAILED + errno.ENOMEM)
    assert starting.handle.is_dead
    assert starting.handle.is_starting
    assert starting.handle.start_error == f"Its process could not be started: {os.strerror(errno.ENOMEM)}."


def test_a_runner_that_never_gets_ready_is_given_up(starting):
    starting.wait(4)
    assert not starting.handle.is_dead
    starting.wait(2)
    assert starting.handle.is_dead


def test_a_handle_that_runs_out_of_descriptors_leaves_none_open(starting):
    before, limits = psutil.Process().num_fds(), resource.getrlimit(resource.RLIMIT_NOFILE)
    with socket.socket(), socket.socket(), socket.socket() as third:
        room_for_one_pair = third.fileno()
    resource.setrlimit(resource.RLIMIT_NOFILE, (room_for_one_pair, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files") as raised:
            RunnerHandle(starting.owner, starting.loop, starting)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    # The traceback keeps the handle from being collected.
    assert (raised.value.errno, psutil.Process().num_fds()) == (errno.EMFILE, before)


def take_tickets(rig, number):
    for _ in range(number):
        rig.take_ticket()


def test_bare_successes_come_several_at_a_time(rig):
    *done, running = rig.give(3)
    take_tickets(rig, 3)
    later = rig.clock.now + 1
    rig.say(Message.SUCCEEDED, [(1.0, 2.0), (3.0, later)])
    assert [(c.ending, c.started_at, c.finished_at) for c in done] == [("succeeded", 1, 2), ("succeeded", 3, later)]
    assert (rig.owner.done, running.started_at) == (done, later)


def test_quick_jobs_ahead_of_a_slow_one_have_succeeded_unheard_and_count_once(rig):
    failed, *quick, slow, behind = rig.give(5)
    take_tickets(rig, 4)
    rig.messages.sendall(frame((Message.DONE, 0.0, 0.0, *Outcome(Ending.FATAL))))
    rig.wait(SLOW * 2)
    assert (rig.owner.done, rig.handle.slow_jobs, rig.owner.back) == ([failed, *quick], (slow,), [behind])
    assert [claim.ending for claim in rig.owner.done] == [Ending.FATAL, Ending.SUCCEEDED, Ending.SUCCEEDED]
    rig.say(Message.SUCCEEDED, [(1.0, 1.0)] * 2)
    assert rig.handle.slow_jobs == (slow,)
    rig.say(Message.SUCCEEDED, [(2.0, 3.0)])
    assert (rig.owner.done, slow.finished_at) == ([failed, *quick, slow], 3)


def test_a_crash_is_not_charged_to_the_quick_jobs_before_it(rig):
    rig.give(3)
    take_tickets(rig, 3)
    rig.handle.ended(-signal.SIGKILL)
    assert [ending for ending, _ in rig.outcomes] == [Ending.SUCCEEDED, Ending.SUCCEEDED, Ending.CRASHED]


@pytest.mark.parametrize(("heard", "ending"), [(1, Ending.CANCELLED), (2, Ending.SUCCEEDED)])
def test_a_stopped_job_keeps_its_own_bare_success_and_takes_no_others(rig, heard, ending):
    _, stopped = rig.give(2)
    take_tickets(rig, 2)
    rig.handle.stop(stopped, Ending.CANCELLED, "Cancelled.")
    rig.say(Message.SUCCEEDED, [(1.0, 1.0)] * heard)
    assert len(rig.outcomes) == 1
    rig.handle.ended(0)
    assert stopped.ending == ending


def test_the_runner_is_told_to_begin_early_enough_to_be_dead_before_a_slot_is_given_away(rig):
    job = BLANK._replace(timeout=60.0, stop_grace=1.0)
    claims = [Claim(job, "token", "default", 0, 0, permit=permit) for permit in (None, Permit([], 9), Permit([], 7))]
    rig.handle.give(claims, ORIGIN)
    ((*_, start_by),) = FrameReader().feed(rig.messages.recv(65536))
    assert 0 < start_by < 7 - BACKSTOP
