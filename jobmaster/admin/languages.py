"""A page is in one language. Without a catalogue of ours, Django would translate its own part of it, and a few of our
words that it happens to know, and leave the rest."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.http import HttpResponse
from django.template.response import SimpleTemplateResponse
from django.urls import get_urlconf
from django.utils import translation
from django.utils.translation import gettext_noop

# No catalogue but ours has it.
_PROBE = gettext_noop("Enqueue a job")


def of_pages() -> str | None:
    """None is English too."""
    active = translation.get_language()
    if active is None or _base(active) == "en":
        return active
    if (translated := translation.gettext(_PROBE)) == _PROBE:
        # Within `i18n_patterns`, "en" would lead links to a language that the site may not serve.
        return None if is_language_prefix_patterns_used(get_urlconf() or settings.ROOT_URLCONF)[0] else "en"
    with translation.override(settings.LANGUAGE_CODE):
        is_fallback = _base(active) != _base(settings.LANGUAGE_CODE) and translation.gettext(_PROBE) == translated
    return settings.LANGUAGE_CODE if is_fallback else active


def _base(language: str) -> str:
    return language.lower().partition("-")[0]


def in_one_language(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def served(*args: Any, **kwargs: Any) -> HttpResponse:
        if (language := of_pages()) == translation.get_language():
            return view(*args, **kwargs)
        with translation.override(language):
            response = view(*args, **kwargs)
            if isinstance(response, SimpleTemplateResponse):
                response.render()
        response["Content-Language"] = language or "en"
        return response

    return served
