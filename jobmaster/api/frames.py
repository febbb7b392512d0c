"""Keeping a call's arguments out of error reports, which show the variables of each frame of a traceback.

Django's `sensitive_variables` would hide them from Django's own reports alone, and not under DEBUG.
"""

import functools
import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, TypeVar, cast

Entry = TypeVar("Entry", bound=Callable[..., Any])


def hiding_arguments(entry: Entry) -> Entry:
    """If the call raises, the frames of jobmaster, Django and psycopg lose their variables. The project's do not."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return entry(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            _clear_our_frames(error)
            raise

    async def acall(*args: Any, **kwargs: Any) -> Any:
        try:
            return await entry(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            _clear_our_frames(error)
            raise

    return cast(Entry, functools.wraps(entry)(acall if inspect.iscoroutinefunction(entry) else call))


def _clear_our_frames(error: BaseException | None) -> None:
    frames: set[FrameType] = set()
    # An earlier exception belongs to this call only if one of its frames caught it.
    while error and error.__traceback__ and (not frames or error.__traceback__.tb_frame in frames):
        frames.update(frame for frame, _ in traceback.walk_tb(error.__traceback__))
        error = error.__context__
    for frame in frames:
        module = str(frame.f_globals.get("__name__"))
        # Django's reports read what `sensitive_variables` hides from that decorator's own frame.
        if module.startswith(("jobmaster.", "django.", "psycopg.")) and module != "django.views.decorators.debug":
            # One that is still running refuses.
            with suppress(RuntimeError):
                frame.clear()
