"""The `health` and `metrics` URLs. Neither needs django.contrib.auth."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar

from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from jobmaster.conf import get_settings
from jobmaster.monitoring import health
from jobmaster.queries.reading import SearchTooSlow

View = TypeVar("View", bound=Callable[..., Any])


def outside_transactions(view: View) -> View:
    """Exempt it from ATOMIC_REQUESTS, on every database."""
    for alias in connections:
        view = transaction.non_atomic_requests(using=alias)(view)
    return view


def _public(view: View) -> View:
    # What `login_not_required` does, without importing django.contrib.auth.
    view.login_required = False  # type: ignore[attr-defined]
    return outside_transactions(never_cache(require_safe(view)))


def bears(request: HttpRequest, *tokens: str | None) -> bool:
    """Whether its bearer token is one of these. A blank one never matches, and the time does not tell which did."""
    scheme, _, given = request.headers.get("Authorization", "").strip().partition(" ")
    matches = [constant_time_compare(given.strip(), token) for token in tokens if token]
    return scheme.lower() == "bearer" and any(matches)


def _has_token(request: HttpRequest) -> bool:
    return bears(request, get_settings().monitoring_token)


def _is_permitted_staff(request: HttpRequest) -> bool:
    user: Any = getattr(request, "user", None)
    return bool(getattr(user, "is_staff", False) and user.is_active and user.has_perm("jobmaster.view_job"))


@_public
def health_view(request: HttpRequest) -> HttpResponse:
    found = health.check()
    is_down = found["status"] == health.DOWN
    # Finding out who the user is takes the database.
    has_details = _has_token(request) or (not is_down and _is_permitted_staff(request))
    return JsonResponse(found if has_details else health.without_details(found), status=503 if is_down else 200)


@_public
def metrics_view(request: HttpRequest) -> HttpResponse:
    if not _has_token(request) and not _is_permitted_staff(request):
        message = "Send JOBMASTER['MONITORING_TOKEN'] as a bearer token.\n"
        return HttpResponse(message, "text/plain", status=401, headers={"WWW-Authenticate": "Bearer"})
    if not find_spec("prometheus_client"):
        return HttpResponse(
            "Metrics need an extra: pip install 'django-jobmaster[metrics]'\n", "text/plain", status=501
        )
    from jobmaster.monitoring.metrics import exposition

    try:
        return HttpResponse(*exposition(request.headers.get("Accept", "")))
    except SearchTooSlow:
        return HttpResponse("The database did not answer in time.\n", "text/plain", status=503)
