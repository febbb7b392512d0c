"""One attempt, as the receivers of its signals and the observers hear of it. All its state is in its context."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from jobmaster import signals
from jobmaster.telemetry import observers
from jobmaster.telemetry.observers import Conclusion, Observer
from jobmaster.values.attempts import Assignment, Ending, Outcome


def conclusion_of(job: Assignment, outcome: Outcome, exception: BaseException | None, *, timed_out: bool) -> Conclusion:
    """As far as a runner can tell. It does not know why it was interrupted, or of a late cancellation."""
    if outcome.ending == Ending.FATAL:
        word = "failed"
    elif outcome.ending == Ending.ERROR or (outcome.ending == Ending.INTERRUPTED and timed_out):
        word = "failed" if job.is_last_attempt else "retried"
    elif outcome.ending == Ending.CANCELLED:
        word = Ending.INTERRUPTED
    else:
        word = outcome.ending
    return Conclusion(outcome, word, exception)


class Watch:
    def __init__(self, job: Assignment, definition: object, context: object, watching: Sequence[Observer]) -> None:
        """Make it in the attempt's own context. It does not block, so an event loop will do."""
        self._job, self._definition, self._context, self._observers = job, definition, context, watching
        self._ends: list[Callable[[Conclusion], None]] = []
        for observer in watching:
            with observers.harmless():
                self._ends.append(observer.begin(job))

    def step(self, name: str, kind: str, *, is_current: bool) -> ExitStack:
        spans = ExitStack()
        for observer in self._observers:
            with observers.harmless():
                spans.enter_context(observer.step(name, kind, is_current=is_current))
        return spans

    # The rest may block, and may be called from a copy of that context on another thread.

    def started(self) -> None:
        signals.job_started.send_robust(self._definition, context=self._context)

    def raised(self, conclusion: Conclusion) -> None:
        for observer in self._observers:
            with observers.harmless():
                observer.failed_here(self._job, conclusion)

    def finished(self, conclusion: Conclusion) -> None:
        signals.job_finished.send_robust(
            self._definition, context=self._context, outcome=conclusion.word, exception=conclusion.exception
        )
        for end in reversed(self._ends):
            with observers.harmless():
                end(conclusion)
