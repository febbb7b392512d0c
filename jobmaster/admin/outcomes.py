"""Telling what an action really did: first what went as asked, then what did not, and why."""

from collections.abc import Mapping, Sequence

from django.contrib import messages
from django.http import HttpRequest
from django.utils.translation import gettext as _

from jobmaster.queries import effects

_MOST_NAMED = 5


def tell_of_jobs(request: HttpRequest, tally: Mapping[str, int], rule: str = "") -> None:
    for sentence, is_as_asked in effects.sentences(tally, rule):
        messages.add_message(request, messages.SUCCESS if is_as_asked else messages.WARNING, sentence)


def named(names: Sequence[str]) -> str:
    """Short enough for a message, which may have to fit in a cookie."""
    shown, more = ", ".join(names[:_MOST_NAMED]), len(names) - _MOST_NAMED
    return _("%(names)s and %(count)d more") % {"names": shown, "count": more} if more > 0 else shown


class Report:
    """For things that have names. Those with the same outcome share a sentence, which has a `%(names)s`."""

    def __init__(self) -> None:
        self._names: dict[tuple[int, str, str], list[str]] = {}

    def done(self, name: str, sentence: str) -> None:
        self._names.setdefault((messages.SUCCESS, sentence, ""), []).append(name)

    def with_caveat(self, name: str, sentence: str) -> None:
        self._names.setdefault((messages.WARNING, sentence, ""), []).append(name)

    def refused(self, name: str, reason: object) -> None:
        self._names.setdefault((messages.ERROR, _("Passed over %(names)s: %(reason)s"), str(reason)), []).append(name)

    def tell(self, request: HttpRequest) -> None:
        for (level, sentence, reason), names in sorted(self._names.items(), key=lambda item: item[0][0]):
            messages.add_message(request, level, sentence % {"names": named(names), "reason": reason})
