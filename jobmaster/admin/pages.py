"""What the pages share: the chosen cluster, permissions, routes, and errors as messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import models
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.utils.text import capfirst

from jobmaster.exceptions import JobMasterError, UnknownCluster
from jobmaster.models import Cluster
from jobmaster.monitoring import health
from jobmaster.monitoring.views import outside_transactions
from jobmaster.process.connections import DATABASE_ERRORS
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin


def can(request: HttpRequest, codename: str) -> bool:
    return bool(request.user.has_perm(f"jobmaster.{codename}"))


def can_see_jobs(request: HttpRequest) -> bool:
    return can(request, "view_job") or can(request, "change_job")


def require(is_allowed: bool) -> None:
    if not is_allowed:
        raise PermissionDenied


def cluster_named(name: str | None) -> ClusterConfig:
    try:
        return clusters.get(name)
    except UnknownCluster as error:
        raise Http404(str(error)) from None


def chosen_cluster(request: HttpRequest) -> ClusterConfig:
    return cluster_named(request.GET.get("cluster"))


def cluster_context(cluster: ClusterConfig) -> dict[str, Any]:
    return {"cluster": cluster, "clusters": list(clusters.every().values())}


@contextmanager
def errors_as_messages(request: HttpRequest) -> Iterator[None]:
    try:
        yield
    except JobMasterError as error:
        messages.error(request, str(error))


def outages(request: HttpRequest, error: Exception) -> list[str]:
    """Which databases are down, in the dashboard's words. If none is, the error is something else, and is raised."""
    if not (problems := health.unreachable(health.check())):
        raise error
    if can_see_jobs(request):
        return [problem["message"] for problem in problems]
    return [f"The database {problem['database']!r} cannot be read." for problem in problems]


class Pages(_ModelAdmin):
    """Rows live in their cluster's database, and may be millions, so lists are our own and not Django's."""

    def route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        """The store makes its own small transactions, which ATOMIC_REQUESTS would join into one large one."""
        guarded = outside_transactions(self.admin_site.admin_view(self._telling_of_outages(view)))
        return path(pattern, guarded, name=f"jobmaster_{self.opts.model_name}_{name}")

    def _telling_of_outages(self, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        @wraps(view)
        def telling(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            try:
                return view(request, *args, **kwargs)
            except DATABASE_ERRORS as error:
                # A change that broke off must not be answered as if all had gone well.
                if request.method == "POST":
                    raise
                causes = outages(request, error)
            # Only a list can be switched to another cluster.
            context = {} if kwargs else cluster_context(chosen_cluster(request))
            return self.page(
                request, "unreachable", capfirst(str(self.opts.verbose_name_plural)), causes=causes, **context
            )

        return telling

    def url(self, name: str, *args: object, **query: str) -> str:
        address = reverse(f"admin:jobmaster_{name}", args=args, current_app=self.admin_site.name)
        return f"{address}?{urlencode(query)}" if query else address

    def page(self, request: HttpRequest, template: str, title: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        shared = {**self.admin_site.each_context(request), "opts": self.opts, "title": title, "subtitle": None}
        return TemplateResponse(request, f"jobmaster/{template}.html", shared | context)

    def back(self, request: HttpRequest, fallback: str) -> HttpResponseRedirect:
        """To the page that the button was on."""
        origin = request.POST.get("next", "")
        return HttpResponseRedirect(origin if url_has_allowed_host_and_scheme(origin, None) else fallback)

    def record(self, request: HttpRequest, subject: models.Model | ClusterConfig, message: str) -> None:
        """Write to the admin's history. What has no row of its own is written on its cluster."""
        self.log_change(request, Cluster(name=subject.name) if isinstance(subject, ClusterConfig) else subject, message)


class ReadOnlyPages(Pages):
    """For rows that only the store writes."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
