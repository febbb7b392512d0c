"""A form is applied once, however often it is sent. Every route goes through here, so no page can forget it.

Django masks the CSRF token anew for each page that it renders. So that token, with all else that is posted, names one
filling-in of one form. A view that answers with a redirect has applied it. One that answers with a page, such as a
question or the form with its errors, may be sent it again.
"""

import time
from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.crypto import salted_hmac
from django.utils.safestring import SafeData, mark_safe
from django.utils.translation import gettext as _

from jobmaster.store.cluster import sent_forms

# How long a repeat waits to hear what the first request did.
PATIENCE_SECONDS = 20.0
_POLL_SECONDS = 0.1


def apply(request: HttpRequest, view: Callable[[], HttpResponse], origin: str) -> HttpResponse:
    if request.method != "POST" or "csrfmiddlewaretoken" not in request.POST:
        return view()
    form_id, deadline = _id_of(request), time.monotonic() + PATIENCE_SECONDS
    sent_forms.forget_old()
    while not sent_forms.take(form_id):
        while (first := sent_forms.find(form_id)) and first.reply is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if first:
            return _repeat(request, first.reply or {}, origin)
    told_before = len(_untold(request))
    try:
        response = view()
    except (BadRequest, Http404, PermissionDenied):
        # These come before anything is done.
        sent_forms.give_back(form_id)
        raise
    except BaseException:
        sent_forms.settle(form_id, {})
        raise
    if isinstance(response, HttpResponseRedirect):
        sent_forms.settle(form_id, {"location": response.url, "messages": _untold(request)[told_before:]})
    else:
        sent_forms.give_back(form_id)
    return response


def _id_of(request: HttpRequest) -> UUID:
    """Keyed, because what is posted may be secret."""
    whole = repr([request.user.pk, request.get_full_path(), sorted(request.POST.lists())])
    return UUID(bytes=salted_hmac(__name__, whole, algorithm="sha256").digest()[:16])


def _untold(request: HttpRequest) -> list[list[Any]]:
    storage: Any = messages.get_messages(request)
    found = [[one.level, str(one.message), isinstance(one.message, SafeData)] for one in storage]
    storage.used = False
    return found


def _repeat(request: HttpRequest, reply: dict[str, Any], origin: str) -> HttpResponse:
    """After a double click the browser shows only this answer, so it must say all that the first did."""
    if not reply:
        doubt = _(
            "This form was sent before, and that request has not ended well, or not yet. Look before you redo it."
        )
        messages.warning(request, doubt)
        return HttpResponseRedirect(origin)
    untold = _untold(request)
    for level, text, is_safe in (one for one in reply["messages"] if one not in untold):
        messages.add_message(request, level, mark_safe(text) if is_safe else text)
    messages.info(request, _("This form was sent more than once. It was applied only the first time."))
    return HttpResponseRedirect(reply["location"])
