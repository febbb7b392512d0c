"""Copies of values and exceptions without a job's secrets. The originals are the job's, and stay as they are."""

import traceback
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any

from jobmaster.values import redaction
from jobmaster.values.text import UNSTORABLE, storable

_DEEPEST = 30
_STUB = compile("raise LookupError", "", "exec")


def without_secrets(value: Any, secrets: Collection[str], depth: int = 0) -> Any:
    """Any other kind of object whose text shows a secret gives way to that text, masked."""
    if isinstance(value, str):
        return redaction.scrub(value, secrets)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, BaseException):
        return stand_in(value, secrets)
    if depth < _DEEPEST and isinstance(value, Mapping):
        return {without_secrets(key, secrets): without_secrets(item, secrets, depth + 1) for key, item in value.items()}
    if depth < _DEEPEST and type(value) in (list, tuple):
        return type(value)(without_secrets(item, secrets, depth + 1) for item in value)
    if isinstance(value, int | float):
        return redaction.MASK if str(value) in secrets else value
    for show in (str, repr):
        with suppress(Exception):
            text = show(value)
            if (masked := redaction.scrub(text, secrets)) != text:
                return masked
    return value


def stand_in(error: BaseException, secrets: Collection[str], seen: tuple[int, ...] = ()) -> BaseException:
    """It prints as the error does, less the secrets, and its frames have no variables."""
    seen = (*seen, id(error))
    copy = _with_masked_message(error, secrets, seen)
    if isinstance(notes := getattr(error, "__notes__", None), list):
        copy.__notes__ = [_masked(str(note), secrets) for note in notes]
    for link in ("__cause__", "__context__"):
        # A cause is most often the context too, and would be copied twice at each level.
        earlier = None if link == "__context__" and error.__suppress_context__ else getattr(error, link)
        if earlier and id(earlier) not in seen and len(seen) < _DEEPEST:
            setattr(copy, link, stand_in(earlier, secrets, seen))
    return copy.with_traceback(_without_variables(error.__traceback__))


def _masked(text: str, secrets: Collection[str]) -> str:
    text = redaction.scrub(text, secrets)
    return storable(text, len(text))


def _with_masked_message(error: BaseException, secrets: Collection[str], seen: tuple[int, ...]) -> BaseException:
    """Of the same class where that can be had, and otherwise of one with its name."""
    kind = type(error)
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    if isinstance(error, BaseExceptionGroup):
        members = [stand_in(member, secrets, seen) for member in error.exceptions]
        return BaseExceptionGroup(_masked(error.message, secrets), members)
    message = "<exception str() failed>"
    with suppress(Exception):
        message = _masked(str(error), secrets)
        for args in (without_secrets(error.args, secrets), (message,)):
            copy = kind.__new__(kind)
            copy.args = args
            if str(copy) == message and not UNSTORABLE.search(repr(copy)):
                return copy
    look_alike: BaseException = type(kind.__name__, (Exception,), names)(message)
    return look_alike


def _without_variables(frames: TracebackType | None) -> TracebackType | None:
    """Mail to admins and some formatters show them. Python makes a frame only by running code, so a stub is run."""
    copy = None
    for frame, line in reversed(list(traceback.walk_tb(frames))):
        real, line = frame.f_code, max(line or 1, 1)
        stub = _STUB.replace(co_filename=real.co_filename, co_name=real.co_name, co_firstlineno=line)
        try:
            exec(stub, {"__name__": frame.f_globals.get("__name__")}, {})
        except LookupError as raised:
            *_, (blank, _) = traceback.walk_tb(raised.__traceback__)
            copy = TracebackType(copy, blank, -1, line)
    return copy
