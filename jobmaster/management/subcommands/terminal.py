"""Tables, JSON and questions. Whatever comes from the database is escaped, so that it can steer no terminal."""

import json
import sys
from collections.abc import Iterable, Sequence

from django.core.management import CommandError
from django.core.management.base import OutputWrapper
from django.core.management.color import Style

from jobmaster.values.text import one_line

_BAD = {"failed", "down", "vanished", "quarantined"}
_DOUBTFUL = {"blocked", "degraded", "paused", "stopping"}
_GOOD = {"succeeded", "ok", "live", "active"}


class Terminal:
    def __init__(self, out: OutputWrapper, style: Style, *, as_json: bool) -> None:
        self.out = out
        self.as_json = as_json
        self._style = style

    def json(self, data: object) -> None:
        self.out.write(json.dumps(data, indent=2))

    def say(self, text: str = "") -> None:
        self.out.write(one_line(text))

    def heading(self, text: str) -> None:
        self.out.write(f"\n{self._style.MIGRATE_HEADING(one_line(text))}")

    def block(self, text: str) -> None:
        for line in text.rstrip("\n").split("\n"):
            self.say(f"  {line}")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
        cells = [["" if cell is None else one_line(str(cell)) for cell in row] for row in rows]
        if not cells:
            self.say(empty)
            return
        cells = [[heading.upper() for heading in headings], *cells] if headings else cells
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = (self._coloured(cell) + " " * (width - len(cell)) for cell, width in zip(row, widths, strict=True))
            self.out.write("  ".join(padded).rstrip())

    def offer_more(self, cursor: str | None) -> None:
        if cursor:
            self.say(f"There are more: raise --limit, or add --cursor {cursor}")

    def _coloured(self, word: str) -> str:
        for words, style in ((_BAD, self._style.ERROR), (_DOUBTFUL, self._style.WARNING), (_GOOD, self._style.SUCCESS)):
            if word in words:
                return style(word)
        return word

    def confirm(self, question: str, *, yes: bool) -> None:
        if yes:
            return
        if not sys.stdin.isatty():
            raise CommandError(f"{question} Nobody is here to answer, so nothing was done. Add --yes.")
        try:
            answer = input(f"{one_line(question)} [y/N] ")
        except (EOFError, KeyboardInterrupt):
            answer = ""
        if answer.strip().lower() not in ("y", "yes"):
            raise CommandError("Nothing was done.")
