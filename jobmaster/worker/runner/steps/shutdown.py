"""Whether the worker is shutting down, in a byte that it shares with its runners. A job without steps never looks."""

import mmap

_byte: mmap.mmap | bytes = b"\0"


def share() -> None:
    """In the supervisor, before it forks."""
    global _byte
    _byte = mmap.mmap(-1, 1)


def announce() -> None:
    """To the runners. In this process, `drain()` may yet be used."""
    global _byte
    if isinstance(_byte, mmap.mmap):
        _byte[0], _byte = 1, b"\0"


def has_begun() -> bool:
    return _byte[0] != 0
