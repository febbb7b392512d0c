"""The agent's process. Polling, serving and its vitals have a thread each, so a slow database delays no heartbeat."""

import logging
import random
import signal
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from queue import SimpleQueue

import jobmaster
from jobmaster.agents.agent import reads, serving
from jobmaster.agents.agent.changes import Request
from jobmaster.agents.agent.link import Link
from jobmaster.agents.protocol import answers, messages, operations
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.agents.protocol.sharing import shared
from jobmaster.conf import get_settings
from jobmaster.exceptions import JobMasterError
from jobmaster.process.connections import ThreadConnections
from jobmaster.process.console import console
from jobmaster.telemetry import observers
from jobmaster.values.text import one_line

logger = logging.getLogger("jobmaster")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_COMPLAIN_EVERY = 60.0
_PARTING_SECONDS = 3.0
# Vitals count jobs, and so cost far more than a heartbeat.
_SHORTEST_VITALS_INTERVAL = 2.0
_TOO_LARGE = HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class AgentProcess:
    def __init__(self, name: str, link: Link) -> None:
        self._name = name
        self._link = link
        self._stopping = threading.Event()
        self._registered = threading.Event()
        self._vitals_are_due = threading.Event()
        self._inbox: SimpleQueue[Request | None] = SimpleQueue()
        # The ids of the requests that are in the inbox or being served. The hub sends again whatever is not here.
        self._holding: set[str] = set()
        self._complaints: dict[str, tuple[str, float]] = {}

    def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, frame: signals.append(received))
        awaited = [_start(self._keep_polling), _start(self._keep_serving)]
        _start(self._keep_sending_vitals)
        # The kernel may give a signal to another thread, and that would not wake this one from an endless wait.
        while not signals:
            time.sleep(0.1)
        self._stopping.set()
        self._inbox.put(None)
        for thread in awaited:
            thread.join(_PARTING_SECONDS)
        if self._registered.is_set():
            try:
                self._link.call("goodbye", {}, _PARTING_SECONDS)
                console.info("Said goodbye to the hub.")
            except JobMasterError as error:
                self._complain("say goodbye to", error)

    def _keep_polling(self) -> None:
        observers.untrace()
        pause = back_off = 0.0
        while not self._stopping.wait(pause):
            try:
                pause = self._poll() if self._registered.is_set() else self._register()
                back_off = 0
                if self._complaints.pop("work with", None):
                    console.info("In touch with the hub.")
            except Exception as error:
                if isinstance(error, Refusal) and error.code == HTTPStatus.GONE:
                    self._registered.clear()
                self._complain("work with", error)
                back_off = min(max(back_off * 2, _FIRST_PAUSE), _LONGEST_PAUSE, self._link.heartbeat_seconds)
                pause = back_off * random.uniform(0.5, 1)

    def _register(self) -> float:
        settings = get_settings().agent
        message = messages.Registration(
            name=self._name,
            version=jobmaster.__version__,
            read_only=settings.read_only,
            shares_payloads=settings.share_payloads,
        )
        self._link.call_for_terms("register", message, messages.Terms)
        self._registered.set()
        self._vitals_are_due.set()
        console.info("Registered as %s. The heartbeat is %g s.", self._name, self._link.heartbeat_seconds)
        return 0

    def _poll(self) -> float:
        # Time is counted from before the call, so however long that takes, no deadline here outlasts the hub's.
        asked_at = time.monotonic()
        work = self._link.call_for_terms("poll", messages.Poll(holding=list(self._holding)), messages.Work)
        for asked in work["requests"]:
            self._holding.add(asked["id"])
            self._inbox.put(Request.of(asked, asked_at))
        return min(work["poll_seconds"], _LONGEST_PAUSE)

    def _keep_serving(self) -> None:
        connections = ThreadConnections("the agent")
        while (request := self._inbox.get()) and not self._stopping.is_set():
            try:
                if reply := serving.serve(request, connections):
                    self._reply(request, reply)
            except Exception as error:
                self._complain("reply to", error)
            self._holding.discard(request.id)
            if self._inbox.empty():
                # The next request may be days away, and would find the connection dead.
                connections.close()

    def _reply(self, request: Request, reply: messages.Reply) -> None:
        try:
            self._link.call("reply", reply)
        except Refusal as refusal:
            # By the hub's limit, or by that of a proxy before it.
            if refusal.code != _TOO_LARGE or request.operation in operations.CHANGES:
                raise
            advice = "; lower take" if request.operation in ("list_jobs", "list_schedules") else ""
            reason = f"The answer is too large for the hub, whose MAX_MESSAGE_BYTES is {self._link.max_message_bytes}"
            self._link.call("reply", serving.refusal(request, _TOO_LARGE, f"{reason}{advice}."))

    def _keep_sending_vitals(self) -> None:
        connections = ThreadConnections("the agent's vitals")
        while self._registered.wait() and not self._stopping.is_set():
            self._vitals_are_due.clear()
            try:
                self._link.call("report", shared(answers.Vitals, reads.vitals(connections)))
            except Exception as error:
                # One complaint of a hub that is down will do.
                if "work with" not in self._complaints:
                    self._complain("report to", error)
            self._vitals_are_due.wait(max(self._link.heartbeat_seconds, _SHORTEST_VITALS_INTERVAL))

    def _complain(self, attempt: str, error: Exception) -> None:
        """Once for each cause, and again now and then. With no traceback, whose variables would hold the token."""
        cause = one_line(str(error)) if isinstance(error, JobMasterError) else type(error).__name__
        last_cause, at = self._complaints.get(attempt, ("", 0.0))
        if cause != last_cause or time.monotonic() - at > _COMPLAIN_EVERY:
            self._complaints[attempt] = cause, time.monotonic()
            logger.warning("Cannot %s the hub at %s: %s", attempt, self._link.url, cause)


def _start(loop: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=loop, name=f"jobmaster agent{loop.__name__.replace('_', ' ')}", daemon=True)
    thread.start()
    return thread
