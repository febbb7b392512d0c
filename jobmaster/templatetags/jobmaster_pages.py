"""Links between the pages of a list. The cursors of the pages before stay in the address, and the last one counts."""

from typing import Any

from django import template
from django.http import HttpRequest

register = template.Library()

# Servers refuse a long address. Past this, the way back leaves out the pages that follow the first.
_LONGEST_TRAIL = 2000


@register.simple_tag
def jm_page_links(request: HttpRequest, following: str | None, rows: Any = True) -> dict[str, Any]:
    """A page on which a search found nothing is not one to come back to."""

    def link(trail: list[str]) -> str:
        query = request.GET.copy()
        query.setlist("cursor", trail if any(trail) else [])
        return f"{request.path}?{query.urlencode()}"

    *before, current = request.GET.getlist("cursor") or [""]
    onward = [*before, current] if rows else list(before)
    while len(onward) > 1 and sum(map(len, onward)) > _LONGEST_TRAIL:
        del onward[1]
    return {
        "first": link([]) if current and (len(before) > 1 or (rows and not before)) else None,
        "previous": link(before) if before else None,
        "next": link([*onward, following]) if following else None,
    }


@register.simple_tag
def jm_without(request: HttpRequest, *names: str) -> str:
    """The first page of this list, less some filters."""
    query = request.GET.copy()
    for name in (*names, "cursor"):
        query.pop(name, None)
    return f"{request.path}?{query.urlencode()}"
