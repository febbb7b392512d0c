"""A loop that goes on where it left off. An item is done when the next is asked for."""

import pickle
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from typing import Any

from asgiref.sync import sync_to_async

from jobmaster.exceptions import InvalidStep
from jobmaster.models import Step
from jobmaster.store.steps.records import Stored
from jobmaster.values import payload
from jobmaster.worker.runner.steps.journal import Journal
from jobmaster.worker.runner.steps.sources import source_of

_STORE_EVERY, _LOOK_EVERY = 1.0, 0.05
# A state of more bytes than this is copied only so often that the copying takes this share of the loop's time.
_SMALL_STATE, _SHARE_FOR_COPYING = 4096, 0.1


class Iteration:
    def __init__(self, journal: Journal, given: str, items: object, state: dict[str, Any] | None) -> None:
        journal.prepare()
        self._journal, self._state = journal, state
        name, stored = journal.open(given, Step.Kind.ITERATE)
        self._name = name
        if not isinstance(state, dict | None):
            raise InvalidStep(f"The state of {name!r} must be a dict, not a {type(state).__name__}.")
        self._source = source_of(name, items)
        record = payload.loads_stored(stored.value) if stored else {}
        self._has_more = self._is_unfinished = not (stored and stored.is_finished)
        if self._is_unfinished and record.get("over", self._source.fingerprint) != self._source.fingerprint:
            raise InvalidStep(
                f"The items of {name!r} have changed since an earlier run, so it cannot tell which are done. "
                "Make the list in a step of its own, or use a queryset."
            )
        if state is not None and "state" in record:
            state.clear()
            state.update(journal.unseal(name, record["state"]))
        journal.encode(name, state, "state")
        # By the name of each step in the loop, the number of its item. Items that are done do not come again to
        # take their names, and without this another item would be given their values.
        self._item_of: dict[str, int] = dict.fromkeys(record.get("steps", ()), -1)
        journal.take(self._item_of)
        self._cursor: Any = record.get("cursor")
        self._done = self._done_before = self._done_when_stored = record.get("done", 0)
        self._began_at = self._stored_at = time.monotonic()
        self._look_at = self._copy_at = 0.0
        # The cursor, the count and the state as an item left them. The job may stop with the next one's half done.
        self._copy: tuple[Any, int, bytes] | None = None
        self._span = ExitStack()
        if self._is_unfinished:
            journal.cursors[name] = self._store_what_is_done
            self._span.enter_context(journal.span(name, Step.Kind.ITERATE))

    def __iter__(self) -> Iterator[Any]:
        journal = self._journal
        now, has_state, attempt = time.monotonic, self._state is not None, journal.attempt
        loop = journal.enter_loop(self._note_step)
        while self._has_more:
            for cursor, item in self._next_batch():
                if now() >= self._look_at and self._needs_a_pause():
                    self._pause()
                yield item
                if attempt.stop or journal.suspension:
                    journal.require_going_on()
                self._cursor = cursor
                self._done += 1
                if has_state:
                    self._copy_state()
        journal.leave_loop(loop)
        self._finish()

    async def __aiter__(self) -> AsyncIterator[Any]:
        loop = self._journal.enter_loop(self._note_step)
        while self._has_more:
            for cursor, item in await sync_to_async(self._next_batch)():
                if time.monotonic() >= self._look_at and self._needs_a_pause():
                    await sync_to_async(self._pause)()
                yield item
                self._journal.require_going_on()
                self._cursor = cursor
                self._done += 1
                if self._state is not None:
                    self._copy_state()
        self._journal.leave_loop(loop)
        await sync_to_async(self._finish)()

    def _note_step(self, name: str) -> None:
        self._item_of[name] = self._done

    def _next_batch(self) -> Iterator[tuple[Any, Any]]:
        self._journal.prepare()
        batch, self._has_more = self._source.after(self._cursor)
        return batch

    def _copy_state(self) -> None:
        if self._copy_at and time.monotonic() < self._copy_at:
            return
        began_at = time.monotonic()
        try:
            pickled = pickle.dumps(self._state)
        except Exception:
            # It says what is wrong in the user's terms.
            self._journal.encode(self._name, self._state, "state")
            raise
        self._copy = self._cursor, self._done, pickled
        if len(pickled) > _SMALL_STATE:
            self._copy_at = began_at + (time.monotonic() - began_at) / _SHARE_FOR_COPYING

    def _needs_a_pause(self) -> bool:
        now = time.monotonic()
        self._look_at = min(now + _LOOK_EVERY, self._journal.hand_over_at)
        is_time_to_store = now >= self._stored_at + _STORE_EVERY and self._done > self._done_when_stored
        return is_time_to_store or self._should_hand_over(now)

    def _should_hand_over(self, now: float) -> bool:
        journal = self._journal
        has_progressed = journal.has_progressed or self._done > self._done_before
        return has_progressed and journal.should_hand_over(now)

    def _pause(self) -> None:
        if self._done > self._done_when_stored:
            self._store(self._cursor, self._done, self._state)
        if self._should_hand_over(time.monotonic()):
            self._journal.suspend(None)

    def _finish(self) -> None:
        if self._is_unfinished:
            self._store(self._cursor, self._done, self._state, is_finished=True)
            self._is_unfinished = False
            del self._journal.cursors[self._name]
            self._span.close()

    def _store_what_is_done(self) -> None:
        self._span.close()
        if self._state is None and self._done > self._done_when_stored:
            self._store(self._cursor, self._done, None)
        elif self._copy and self._copy[1] > self._done_when_stored:
            cursor, done, pickled = self._copy
            self._store(cursor, done, pickle.loads(pickled))

    def _store(self, cursor: Any, done: int, state: object, *, is_finished: bool = False) -> None:
        journal, name = self._journal, self._name
        journal.prepare()
        record = {"done": done, "cursor": payload.to_json(cursor, "key"), "over": self._source.fingerprint}
        if state is not None:
            record["state"] = journal.encode(name, state, "state")
        text = journal.as_text(name, record)
        # A step that raised has given its name back.
        self._item_of = {step: item for step, item in self._item_of.copy().items() if journal.is_taken(step)}
        if steps := [step for step, item in self._item_of.items() if item < done]:
            # They have bounds of their own, and do not count towards the size of the state.
            text = payload.json_text(record | {"steps": steps})
        journal.write(name, Stored(Step.Kind.ITERATE, text, is_finished), self._began_at)
        self._done_when_stored, self._stored_at = done, time.monotonic()
