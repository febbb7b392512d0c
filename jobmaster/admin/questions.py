"""Asking before an action. A yes holds for what was shown, and for nothing else.

A view works out its terms afresh for each request: whatever decides the action's effect, such as its selection and
whether jobs are moved or deleted. If `agreed()` finds no yes to just those terms, the view asks, or asks again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.core import signing
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

# The name of the button that says yes.
YES = "confirmed"
_HOLDS_FOR = timedelta(hours=12)


@dataclass(frozen=True)
class Question:
    # With the count, such as "Delete 12 jobs in default?"
    text: str
    effects: Sequence[str]
    # The button's label. Blank if there is nothing to agree to.
    yes: str
    # Anything whose repr() is the same in every process.
    terms: object
    # JSON that `agreed()` hands back, such as the moment of the count. It is signed, and not secret.
    facts: dict[str, Any] = field(default_factory=dict)
    is_dangerous: bool = False


class Unanswered(Exception):
    """Carries a question out of one of Django's own views, and so out of its transaction."""

    def __init__(self, question: Question) -> None:
        self.question = question


def _salt(request: HttpRequest, terms: object) -> str:
    return salted_hmac(__name__, repr([request.user.pk, request.path, terms]), algorithm="sha256").hexdigest()


def sealed(request: HttpRequest, terms: object, facts: dict[str, Any]) -> str:
    return signing.dumps(facts, salt=_salt(request, terms))


def agreed(request: HttpRequest, terms: object, button: str = YES) -> dict[str, Any] | None:
    """The facts of the question, if this request says yes to one that had these terms."""
    try:
        return dict(signing.loads(request.POST.get(button, ""), salt=_salt(request, terms), max_age=_HOLDS_FOR))
    except signing.BadSignature:
        return None


def posted_again(request: HttpRequest, *leaving_out: str) -> list[tuple[str, str]]:
    """The fields that led to the question, to be sent again with its answer."""
    own = ("csrfmiddlewaretoken", YES, *leaving_out)
    return [(name, value) for name, values in request.POST.lists() if name not in own for value in values]


def ticked(request: HttpRequest, name: str) -> list[str]:
    """Django refuses over a thousand fields, so the page's script joins the ticks into one."""
    return list(dict.fromkeys(one for value in request.POST.getlist(name) for one in value.split()))
