"""Which row each step in a loop over a queryset was run for.

A later run may begin with another row than the one that was left unfinished, and must not give it that row's steps.
"""

from collections.abc import Callable, Iterable
from typing import Any


class Owners:
    def __init__(self, stored: Iterable[Any], store: Callable[[], None]) -> None:
        self._key_of: dict[str, str] = dict(stored)
        self._store = store
        self.is_stored = True
        # The key of the row that the loop is at.
        self.key: object = None
        # After a `break` the steps are no row's. It may take a moment to tell.
        self.is_looping: Callable[[], bool] = lambda: True

    def is_anothers(self, name: str) -> bool:
        key = str(self.key)
        return self._key_of.get(name, key) != key and self.is_looping()

    def note(self, name: str) -> None:
        """Before the step runs."""
        key, before = str(self.key), self._key_of.get(name)
        if before != key and self.is_looping():
            self._key_of[name], self.is_stored = key, False
            # A name with the key in it is hardly another row's too, and is not worth a write for each row.
            if before is not None or key not in name:
                self._store()

    def as_list(self, without: Iterable[str] = ()) -> list[list[str]]:
        for name in without:
            self._key_of.pop(name, None)
        return [[name, key] for name, key in self._key_of.copy().items()]
