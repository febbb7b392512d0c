"""Filters that turn the records of `queries` into text for people, and the tag that feeds the dashboard."""

import json
from datetime import datetime
from typing import Any

from django import template
from django.utils import dateformat, translation
from django.utils.html import format_html

from jobmaster.queries import states, wording
from jobmaster.values.priority import Priority

_ACTIONS = {
    "retry": translation.gettext_lazy("Retry"),
    "cancel": translation.gettext_lazy("Cancel"),
    "pause": translation.gettext_lazy("Pause"),
    "resume": translation.gettext_lazy("Resume"),
    "trigger": translation.gettext_lazy("Trigger"),
}

register = template.Library()
register.filter("jm_span", wording.span)
register.filter("jm_timeout", wording.timeout)
register.filter("jm_local", wording.local)
register.filter("jm_cut", wording.cut)
register.filter("jm_count", wording.count)
register.filter("jm_action", lambda action: _ACTIONS[action])
register.filter("jm_status", states.in_words)


@register.simple_tag(takes_context=True)
def jobmaster_dashboard(context: template.RequestContext) -> dict[str, Any] | None:
    # Django loads every library of tags, even in a project without the admin.
    from jobmaster.admin.dashboard import dashboard

    return dashboard(context.request)


@register.simple_tag(takes_context=True)
def jm_nonce(context: template.Context) -> str:
    """Django 6's nonce is false until it has been written once."""
    nonce = context.get("csp_nonce")
    return "" if nonce is None else format_html(' nonce="{}"', nonce)


@register.simple_tag
def jm_language() -> str | None:
    from jobmaster.admin import languages

    return languages.of_pages()


@register.simple_tag(takes_context=True)
def jm_phrase(context: template.Context, text: str) -> str:
    """An agent speaks English. Its fixed phrases are in our catalogue, and the others are marked as English."""
    if not context.get("remote") or (translation.get_language() or "en").startswith("en"):
        return text
    translated = translation.gettext(text)
    return format_html('<span lang="en">{}</span>', text) if translated == text else translated


@register.filter
def jm_priority(name: str) -> str:
    return str(Priority[name.upper()].label) if name.upper() in Priority.names else name


@register.filter
def jm_ago(moment: str | None) -> str:
    if not moment:
        return ""
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', moment, wording.local(moment), wording.relative(moment)
    )


@register.filter
def jm_wall(moment: str) -> str:
    """In the zone that it came in."""
    return dateformat.format(datetime.fromisoformat(moment), translation.pgettext("date format", "D j M Y, H:i:s"))


@register.filter
def jm_tail_first(name: str) -> str:
    """For a narrow column: of a dotted name, the end says the most."""
    module, _, tail = name.rpartition(".")
    return format_html('{} <span class="jm-quiet">{}</span>', tail, module) if module.count(".") else name


@register.filter
def jm_json(value: Any) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 50 else json.dumps(value, indent=2, ensure_ascii=False)


@register.filter
def jm_pairs(mapping: dict[str, Any] | None) -> list[tuple[str, Any]]:
    """For keys that users choose: a template's `.items` would find a key named "items" first."""
    return list((mapping or {}).items())
