"""The result backend `jobmaster`. A member's result, its chord's count and the chord's body are committed together."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from celery import exceptions, states
from celery.canvas import maybe_signature
from celery.result import GroupResult, result_from_tuple
from django.db import InterfaceError, OperationalError, connections, transaction
from kombu.exceptions import EncodeError
from kombu.utils.encoding import ensure_bytes

from jobmaster.api import registry
from jobmaster.integrations.celery import celery_internals, chords, entries
from jobmaster.integrations.celery.blocking import off_the_loop
from jobmaster.integrations.celery.holding import current_run, now_or_after_replacing, task_ids_in
from jobmaster.integrations.celery.messages import MOST_BYTES
from jobmaster.integrations.celery.waiting import pauses
from jobmaster.telemetry.masking import without_secrets
from jobmaster.telemetry.observers import logger
from jobmaster.values.redaction import MASK

Meta = dict[str, Any]


def _write(work: Callable[[], object]) -> None:
    now_or_after_replacing(partial(off_the_loop, work))


def _write_surely(work: Callable[[], object]) -> None:
    _write(partial(entries.surely, work))


class ResultBackend(celery_internals.Backend):
    supports_autoexpire = supports_native_join = supports_result_compression = True

    def as_uri(self, include_password: bool = False) -> str:
        return "jobmaster://"

    def get(self, key: bytes) -> bytes | None:
        return self.mget([key])[0]

    def mget(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(off_the_loop(partial(entries.read, keys)).get, keys))

    def set(self, key: bytes, value: str | bytes) -> None:
        _write(partial(entries.write, key, ensure_bytes(value)))

    def delete(self, key: bytes) -> None:
        _write(partial(entries.delete, key))

    def write_state(self, task_id: str, meta: Meta) -> None:
        if (run := current_run.get()) and run.secrets:
            own = meta.keys() & {"result", "traceback", "args", "kwargs"}
            meta |= {name: without_secrets(meta[name], run.secrets) for name in own}
        if (definition := registry.definitions.get(meta.get("name") or "")) and definition.spec.secret_args:
            # Of `result_extended`. A step that was never sent lacks its first argument, so positions tell nothing.
            meta |= {"args": [MASK] * len(meta["args"] or ()), "kwargs": dict.fromkeys(meta["kwargs"] or (), MASK)}
        key, is_final = self.get_key_for_task(task_id), meta["status"] == states.SUCCESS
        _write(partial(entries.write, key, self._encoded(meta), is_final=is_final))

    def _encoded(self, value: object) -> bytes:
        encoded: bytes = ensure_bytes(self.encode(value))
        if len(encoded) > MOST_BYTES:
            raise EncodeError(f"The result takes {len(encoded)} bytes, and the most is {MOST_BYTES}.")
        return encoded

    def share_result(self, task_id: str, with_task_id: str) -> None:
        """For a call that another job has absorbed."""
        entries.write(self.get_key_for_task(task_id), self.get_key_for_task(with_task_id), is_alias=True)

    # Waiting.

    def wait_for_pending(
        self,
        result: Any,
        timeout: float | None = None,
        interval: float = 0.5,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        callback: Callable[..., object] | None = None,
        propagate: bool = True,
        **kwargs: Any,
    ) -> Any:
        ((_, meta),) = self.get_many([result.id], timeout, interval, on_message=on_message, on_interval=on_interval)
        if on_interval and meta["status"] in states.PROPAGATE_STATES:
            # It raises the error of a parent, such as a chord's member, which has been committed with this one.
            on_interval()
        self.settle(result, meta)
        return result.maybe_throw(propagate=propagate, callback=callback)

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        interval: float | None = 0.5,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        **kwargs: Any,
    ) -> Iterator[tuple[str, Meta]]:
        last_seen: dict[str, bytes | None] = dict.fromkeys(task_ids)
        for _ in pauses(timeout, interval, on_interval):
            values = self.mget([self.get_key_for_task(task_id) for task_id in last_seen])
            for (task_id, seen), value in zip(list(last_seen.items()), values, strict=True):
                if value is not None and value != seen:
                    last_seen[task_id], meta = value, self.decode_result(value)
                    if on_message:
                        on_message(meta)
                    if meta["status"] in states.READY_STATES:
                        del last_seen[task_id]
                        yield task_id, meta
            if not last_seen:
                return

    # Ends.

    def mark_as_done(self, task_id: str, result: Any, request: Any = None, *args: Any, **kwargs: Any) -> None:
        store = partial(super().mark_as_done, task_id, result, request, *args, **kwargs)
        is_member = request and request.chord
        if (run := current_run.get()) and run.task_id == task_id and (run.held or is_member):
            run.hand_over(store)
        else:
            with transaction.atomic(using=entries.database()) if is_member else nullcontext():
                store()

    def mark_as_failure(
        self,
        task_id: str,
        exc: BaseException,
        traceback: str | None = None,
        request: Any = None,
        store_result: bool = True,
        call_errbacks: bool = True,
        state: str = states.FAILURE,
    ) -> None:
        fail = partial(super().mark_as_failure, task_id, exc, traceback, request, store_result, False, state)
        if (run := current_run.get()) and run.task_id == task_id:
            run.drop_next_step()

        def fail_at_once() -> None:
            entries.drop_broken_connection()
            with transaction.atomic(using=entries.database()):
                fail()
                for step in (store_result and request and request.chain) or ():
                    # Celery leaves the tasks of a later group or chord pending for ever.
                    for later in task_ids_in(step) if step.get("subtask_type") else ():
                        self.store_result(later, exc, state, traceback)

        off_the_loop(partial(entries.surely, fail_at_once))
        # After the commit: they are the project's code, which may take long, or raise.
        if call_errbacks and request and request.errbacks:
            self.call_errbacks(request, exc, traceback)

    def mark_as_retry(self, *args: Any, **kwargs: Any) -> Any:
        off_the_loop(entries.drop_broken_connection)
        return super().mark_as_retry(*args, **kwargs)

    def around_errbacks(self, call: Callable[[], None]) -> None:
        """Those of a chord's body run in its transaction, which a failed query of theirs must not spoil."""
        db = entries.database()
        savepoint: AbstractContextManager[Any] = transaction.atomic(using=db)
        try:
            with savepoint if connections[db].in_atomic_block else nullcontext():
                call()
        except Exception:
            # Celery 5.4 would take it for a second failure of the task, and call them again.
            logger.exception("An errback raised an exception.")

    # Chords.

    def apply_chord(self, header_result_args: Any, body: Any, **kwargs: Any) -> None:
        group_id, results = header_result_args
        key = self.get_key_for_chord(group_id)
        _write_surely(partial(chords.begin, key))
        # A generator is left to run as its members are sent.
        if type(results) in (list, tuple) and any(isinstance(result, GroupResult) for result in results):
            header = self.app.GroupResult(group_id, results)
            _write_surely(partial(chords.keep_header, key, self._encoded([chords.HEADER, None, header.as_tuple()])))
            self.set_chord_size(group_id, _size_of(header))

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        _write_surely(partial(chords.set_size, self.get_key_for_chord(group_id), chord_size))

    def add_to_chord(self, group_id: str, result: Any) -> None:
        _write(partial(chords.add_member, self.get_key_for_chord(group_id)))

    def on_chord_part_return(self, request: Any, state: str, result: Any, **kwargs: Any) -> None:
        if not (request.id and request.group):
            return
        result = self.encode_result(result, state)
        if (run := current_run.get()) and run.secrets:
            result = without_secrets(result, run.secrets)
        key, value = self.get_key_for_chord(request.group), self._encoded([request.id, state, result])
        with transaction.atomic(using=entries.database(), savepoint=False):
            is_success = state == states.SUCCESS
            if parts := chords.count(key, str(request.id), request.group_index, value, is_success=is_success):
                self._finish_chord(request.group, maybe_signature(request.chord, app=self.app), parts)

    def _finish_chord(self, group_id: str, body: Any, parts: list[bytes]) -> None:
        try:
            with transaction.atomic(using=entries.database()):
                body.delay(self._joined(parts))
        except exceptions.ChordError as error:
            self.chord_error_from_stack(body, error)
        except (InterfaceError, OperationalError):
            # The member's whole transaction is tried again.
            raise
        except Exception as error:
            logger.exception("The body of the chord %s could not be sent.", group_id)
            self.chord_error_from_stack(body, exceptions.ChordError(f"Callback error: {error!r}"))

    def _joined(self, parts: list[bytes]) -> Any:
        results = {}
        for task_id, state, result in map(self.decode, parts):
            if state in states.PROPAGATE_STATES:
                cause = self.exception_to_python(result)
                raise exceptions.ChordError(f"Dependency {task_id} raised {cause!r}") from cause
            results[str(task_id)] = result

        def value_of(member: Any) -> Any:
            """Not by `join()`, which might wait, and with the chord locked."""
            if isinstance(member, GroupResult):
                return [value_of(inner) for inner in member.results]
            if member.id in results:
                return results[member.id]
            if member.successful():
                return member.result
            raise exceptions.ChordError(f"Dependency {member.id} has no result, though its chord is complete")

        # Only a saved header knows how its groups are nested.
        header = results.pop(chords.HEADER, None)
        return list(results.values()) if header is None else value_of(result_from_tuple(header, self.app))


def _size_of(member: Any) -> int:
    return sum(map(_size_of, member.results)) if isinstance(member, GroupResult) else 1
