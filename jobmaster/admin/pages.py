"""What the pages share: the chosen cluster, permissions, routes, and errors as messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import models
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, register_converter, reverse
from django.utils import translation
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from jobmaster.admin import languages, once, questions
from jobmaster.admin.questions import Question
from jobmaster.admin.row_addresses import RowKeyConverter
from jobmaster.api.frames import hiding_arguments
from jobmaster.exceptions import JobMasterError, UnknownCluster
from jobmaster.models import Cluster
from jobmaster.monitoring import health
from jobmaster.monitoring.views import outside_transactions
from jobmaster.process.connections import DATABASE_ERRORS
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.telemetry import observers

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin

register_converter(RowKeyConverter, "jobmaster_key")


def can(request: HttpRequest, codename: str) -> bool:
    granting = (codename, "operate_job") if codename == "retry_job" else (codename,)
    return any(request.user.has_perm(f"jobmaster.{one}") for one in granting)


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
    if not (problems := health.unreachable(health.check(language=translation.get_language()))):
        raise error
    if can_see_jobs(request):
        return [problem["message"] for problem in problems]
    return [_("The database '%(database)s' cannot be read.") % problem for problem in problems]


class Pages(_ModelAdmin):
    """Rows live in their cluster's database, and may be millions, so lists are our own and not Django's."""

    def route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        @wraps(view)
        @hiding_arguments
        def served(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            if request.method == "POST":
                observers.hide_request_body()
                # Another process may just have changed what an action does, as by taking an archive away.
                clusters.forget()
            try:
                return once.apply(request, lambda: view(request, *args, **kwargs), self._origin(request))
            except DATABASE_ERRORS as error:
                return self._outage(request, outages(request, error), is_list=not kwargs)

        for_staff = self.admin_site.admin_view(languages.in_one_language(served))

        @wraps(for_staff)
        def in_a_session(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            if request.method != "POST" or self.admin_site.has_permission(request):
                return for_staff(request, *args, **kwargs)
            messages.warning(request, _("Your session had ended, so nothing was done. Log in, and do it again."))
            login = reverse("admin:login", current_app=self.admin_site.name)
            return HttpResponseRedirect(f"{login}?{urlencode({'next': self._origin(request)})}")

        # So that LoginRequiredMiddleware leaves that to us. `admin_view` still lets nobody else in.
        in_a_session.login_required = False  # type: ignore[attr-defined]
        # The store makes its own small transactions, which ATOMIC_REQUESTS would join into one large one.
        return path(pattern, outside_transactions(in_a_session), name=f"jobmaster_{self.opts.model_name}_{name}")

    def action_route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        """For an address that is only posted to. A login or a bookmark may still lead there."""

        @wraps(view)
        def posted(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            if request.method == "POST":
                return view(request, *args, **kwargs)
            return HttpResponseRedirect(self.list_url(request))

        return self.route(pattern, posted, name)

    def form_routes(self) -> list[URLPattern]:
        """Django's own pages for one row."""
        return [
            self.route("add/", self.add_view, "add"),
            self.route("<jobmaster_key:object_id>/history/", self.history_view, "history"),
            self.route("<jobmaster_key:object_id>/delete/", self.delete_view, "delete"),
            self.route("<jobmaster_key:object_id>/change/", self.change_view, "change"),
        ]

    def _outage(self, request: HttpRequest, causes: list[str], *, is_list: bool) -> HttpResponse:
        title = capfirst(str(self.opts.verbose_name_plural))
        if request.method != "POST":
            # Only a list can be switched to another cluster.
            context = cluster_context(chosen_cluster(request)) if is_list else {}
            return self.page(request, "unreachable", title, causes=causes, **context)
        # A change that broke off must not be answered as if all had gone well.
        broke_off = _("The action broke off, and may be done in part. Look before you redo it.")
        response = self.page(request, "unreachable", title, causes=[*causes, broke_off], back=self._origin(request))
        response.status_code = HTTPStatus.SERVICE_UNAVAILABLE
        return response

    def _origin(self, request: HttpRequest) -> str:
        """The page that the form was on."""
        origin = request.POST.get("next", "")
        return origin if url_has_allowed_host_and_scheme(origin, None) else request.get_full_path()

    def list_url(self, request: HttpRequest) -> str:
        """Of the chosen cluster. For a user who may not see the list, it is the admin's index."""
        if not self.has_view_permission(request):
            return reverse("admin:index", current_app=self.admin_site.name)
        chosen = {"cluster": request.GET["cluster"]} if request.GET.get("cluster") else {}
        return self.url(f"{self.opts.model_name}_changelist", **chosen)

    def ask(self, request: HttpRequest, title: str, question: Question | None, **context: Any) -> TemplateResponse:
        """With a `form`, its fields stay open, and a yes to other values than were counted is no yes."""
        shown = list(context["form"].fields) if context.get("form") else []
        own = {
            "question": question,
            "seal": question and questions.sealed(request, question.terms, question.facts),
            "is_asked_again": questions.YES in request.POST,
            "posted": questions.posted_again(request, *shown),
            "back": self.back(request, self.list_url(request)).url,
        }
        return self.page(request, "question", title, **own | context)

    def url(self, name: str, *args: object, **query: str) -> str:
        address = reverse(f"admin:jobmaster_{name}", args=args, current_app=self.admin_site.name)
        return f"{address}?{urlencode(query)}" if query else address

    def page(self, request: HttpRequest, template: str, title: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        shared = {**self.admin_site.each_context(request), "opts": self.opts, "title": title, "subtitle": None}
        shared["may_list"] = self.has_view_permission(request)
        return TemplateResponse(request, f"jobmaster/{template}.html", shared | context)

    def back(self, request: HttpRequest, fallback: str) -> HttpResponseRedirect:
        """To the page that the button was on."""
        origin = request.POST.get("next", "")
        return HttpResponseRedirect(origin if url_has_allowed_host_and_scheme(origin, None) else fallback)

    def record(self, request: HttpRequest, subject: models.Model | ClusterConfig, words: Callable[[], str]) -> None:
        """Write to the admin's history, in English. What has no row of its own is written on its cluster."""
        with translation.override("en"):
            message = words()
        self.log_change(request, Cluster(name=subject.name) if isinstance(subject, ClusterConfig) else subject, message)


class ReadOnlyPages(Pages):
    """For rows that only the store writes."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
