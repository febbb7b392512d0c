"""Every private name of Celery's and kombu's that jobmaster needs. A test pins each of them."""

from collections.abc import Callable
from typing import Any

from celery import _state
from celery.app import trace
from celery.backends.base import KeyValueStoreBackend
from celery.fixups.django import DjangoFixup
from kombu.transport import virtual


def every_app() -> list[Any]:
    return list(_state._get_active_apps())


def current_app() -> Any:
    """The app itself, where Celery's is a proxy."""
    return _state.get_current_app()


def send_past_the_fixup(signal: Any, sender: object, **named: Any) -> list[Exception]:
    """To all but Celery's own receivers for Django, which would set Django up anew, and reconnect around each task."""
    errors = []
    for receiver in signal._live_receivers(sender):
        if not isinstance(getattr(receiver, "__self__", None), DjangoFixup):
            try:
                receiver(signal=signal, sender=sender, **named)
            except Exception as error:
                errors.append(error)
    return errors


def keep_requests_through_calls() -> None:
    """As Celery's worker does. Otherwise a base class that overrides `__call__` would lose `self.request`."""
    trace._install_stack_protection()


def forbid_waiting_for_results() -> None:
    _state._set_task_join_will_block(True)


def forget_connections(app: Any) -> None:
    """After a fork. Celery hears only of those that `multiprocessing` makes."""
    app._after_fork()


class Backend(KeyValueStoreBackend):  # type: ignore[misc]
    """Public names for what a backend has to override and to call."""

    def write_state(self, task_id: str, meta: dict[str, Any]) -> None:
        raise NotImplementedError

    def around_errbacks(self, call: Callable[[], None]) -> None:
        raise NotImplementedError

    def call_errbacks(self, request: Any, error: BaseException, traceback: str | None) -> None:
        self._call_task_errbacks(request, error, traceback)

    def settle(self, result: Any, meta: dict[str, Any]) -> None:
        """Tell an `AsyncResult` how its task has ended."""
        result._maybe_set_cache(meta)

    def _call_task_errbacks(self, *args: Any) -> None:
        call = super()._call_task_errbacks
        self.around_errbacks(lambda: call(*args))

    def _store_result(
        self, task_id: str, result: Any, state: str, traceback: str | None = None, request: Any = None, **kwargs: Any
    ) -> Any:
        meta = self._get_result_meta(result=result, state=state, traceback=traceback, request=request)
        self.write_state(task_id, meta | {"task_id": str(task_id)})
        return result


class Channel(virtual.Channel):  # type: ignore[misc]
    """The same for a channel."""

    def take(self, queue: str) -> dict[str, Any]:
        raise NotImplementedError

    def queues_bound_to(self, exchange: str, routing_key: str) -> list[str]:
        return sorted(self._lookup(exchange, routing_key))

    def _get(self, queue: str, timeout: float | None = None) -> dict[str, Any]:
        return self.take(queue)
