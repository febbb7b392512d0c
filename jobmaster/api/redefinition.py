"""When a definition may take a name that another has. Otherwise a call of the first would run the second.

It may if it has the same function, or if the code that made the first is being run anew: a module that is reloaded, the
next input of a shell, or the next test.
"""

import inspect
from collections.abc import Callable, Iterator
from types import CellType, FrameType, FunctionType
from typing import Any, NamedTuple

# The module and the function from which a test, its fixtures or one of its examples is run.
_TEST_RUNNERS = {
    ("_pytest.runner", "from_call"),
    ("unittest.case", "run"),
    ("unittest.suite", "run"),
    ("hypothesis.core", "run"),
}


class Occasion(NamedTuple):
    """One execution of a module or, with no module, one test or thread."""

    module: str | None
    execution: object

    def repeats(self, earlier: "Occasion") -> bool:
        return self.module == earlier.module and self.execution is not earlier.execution


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def current_occasion() -> Occasion:
    for frame in _frames():
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if function == "<module>":
            # Each import compiles or loads the code anew.
            return Occasion(module, frame.f_code)
        if (module, function) in _TEST_RUNNERS:
            break
    return Occasion(None, frame)


def is_rebinding(earlier: Any, func: Callable[..., Any]) -> bool:
    """Whether a second `def` is about to replace the definition in a local variable, as in a test of a deploy."""
    code = inspect.unwrap(func).__code__
    definers = (frame for frame in _frames() if any(code is known for known in frame.f_code.co_consts))
    is_second_def = code is not inspect.unwrap(earlier.func).__code__
    return is_second_def and any(frame.f_locals.get(code.co_name) is earlier for frame in definers)


def is_same_function(first: object, second: object, depth: int = 5) -> bool:
    """Also if one `def` made both, around the very same values."""
    if first is second:
        return True
    if not (depth and isinstance(first, FunctionType) and isinstance(second, FunctionType)):
        return False
    if first.__code__ is not second.__code__ or first.__globals__ is not second.__globals__:
        return False
    pairs = zip(_captured(first), _captured(second), strict=False)
    return all(is_same_function(one, other, depth - 1) for one, other in pairs)


def _captured(func: FunctionType) -> list[object]:
    return [*(func.__defaults__ or ()), *(func.__kwdefaults__ or {}).values(), *map(_contents, func.__closure__ or ())]


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        # Not assigned yet, so it may become anything.
        return cell
