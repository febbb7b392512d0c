"""The copy of a message's arguments that its job shows, and from which keys and tags are filled.

The task gets the message's own. The copy is equal to them, except where a job cannot hold a value or it is large.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from jobmaster.exceptions import InvalidPayload
from jobmaster.values import payload
from jobmaster.values.text import storable

Call = tuple[list[Any], dict[str, Any]]

# An argument is cut short after about this many characters.
_ROOM = 8000
_DEEPEST = 20
_CUT = "…"


class StandIn(str):
    def __format__(self, spec: str) -> str:
        raise ValueError(f"the job holds only a stand-in for that argument, {self!s:.40}")


def copy_of_call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    return [copy_of(value) for value in args], {_text(name): copy_of(value) for name, value in kwargs.items()}


def copy_of(value: Any) -> Any:
    return value if value is None or type(value) is bool else _Copier().copy(value, 0)


def with_edits(original: tuple[Sequence[Any], Mapping[str, Any]], stored: Call) -> Call:
    """The message's arguments, but for those that somebody has changed on the job."""
    args, kwargs = original
    copied_args, copied_kwargs = copy_of_call(args, kwargs)
    names = {_text(name): name for name in kwargs}
    edited = {
        names.get(name, name): value
        for name, value in stored[1].items()
        if name not in copied_kwargs or value != copied_kwargs[name]
    }
    return (
        [args[at] if copied_args[at : at + 1] == [value] else value for at, value in enumerate(stored[0])],
        {name: kwargs[name] for shown, name in names.items() if shown in stored[1]} | edited,
    )


def _text(name: object) -> str:
    return storable(str(name), _ROOM)


class _Copier:
    def __init__(self) -> None:
        self._room = _ROOM

    def copy(self, value: Any, depth: int) -> Any:
        self._room -= 8
        if type(value) is str:
            length = max(self._room, 300)
            self._room -= min(len(value), length)
            if len(value) > length:
                return StandIn(f"{storable(value[:length], length)}{_CUT} ({len(value)} characters)")
            return storable(value, length)
        if isinstance(value, dict) and depth < _DEEPEST:
            pairs = self._while_there_is_room(value.items(), depth, is_pairs=True)
            return dict(pairs) | ({_CUT: StandIn(f"{left} more")} if (left := len(value) - len(pairs)) else {})
        if isinstance(value, list | tuple) and depth < _DEEPEST:
            items = self._while_there_is_room(value, depth, is_pairs=False)
            return items + ([StandIn(f"{_CUT} {left} more")] if (left := len(value) - len(items)) else [])
        if not isinstance(value, dict | list | tuple | payload.Encrypted):
            try:
                return value if type(value) is int and abs(value) < 2**63 else payload.loads(payload.dumps(value))
            except InvalidPayload:
                pass
        return StandIn(f"<{len(value)} bytes>" if isinstance(value, bytes) else f"<{type(value).__name__}>")

    def _while_there_is_room(self, items: Any, depth: int, *, is_pairs: bool) -> list[Any]:
        copies: list[Any] = []
        for item in items:
            if self._room <= 0:
                break
            if is_pairs:
                key = self.copy(item[0], _DEEPEST)
                copies.append((str(key), self.copy(item[1], depth + 1)))
            else:
                copies.append(self.copy(item, depth + 1))
        return copies
