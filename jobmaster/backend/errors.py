"""A job's failed attempts as Django's `TaskError`s."""

import builtins
import re
import sys
from typing import TYPE_CHECKING, Any

from jobmaster.backend.framework import TaskError
from jobmaster.exceptions import Fail, JobInterrupted, JobTimeout
from jobmaster.values.attempts import Ending

if TYPE_CHECKING:
    from jobmaster.models import Failure

_CLASS_PATH = r"[\w.<>]+"


class StoredError(TaskError):
    @property
    def exception_class(self) -> type[BaseException]:
        """Django would import the path. This one comes from the database, so it is only looked up."""
        parts = self.exception_class_path.split(".")
        for split in range(len(parts) - 1, 0, -1):
            found: Any = sys.modules.get(".".join(parts[:split]))
            for name in parts[split:]:
                # Not getattr(), which a module may answer by importing.
                found = getattr(found, "__dict__", {}).get(name)
            if isinstance(found, type) and issubclass(found, BaseException):
                return found
        raise ValueError(f"{self.exception_class_path!r} is not an exception class that this process has imported.")


def path_of(kind: type[BaseException]) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def error_of(failure: "Failure") -> TaskError:
    if failure.kind == Ending.ERROR:
        return StoredError(exception_class_path=_raised_class(failure), traceback=failure.traceback)
    kind = JobTimeout if failure.kind == Ending.TIMEOUT else JobInterrupted
    return stopped(failure.traceback + failure.error, kind)


def stopped(why: str, kind: type[BaseException] = JobInterrupted) -> TaskError:
    """For an end that no exception of the task's own has caused."""
    return StoredError(exception_class_path=path_of(kind), traceback=why)


def _raised_class(failure: "Failure") -> str:
    """The summary names the class as a traceback does. That of `Fail` is its bare message."""
    before_message = re.search(rf"^({_CLASS_PATH}): {re.escape(failure.error)}\n\Z", failure.traceback, re.MULTILINE)
    named = before_message or re.search(rf"^({_CLASS_PATH})(?::|$)", failure.error, re.MULTILINE)
    name = named[1] if named else ""
    if "." in name:
        return name
    return f"builtins.{name}" if hasattr(builtins, name) else path_of(Fail)
