from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from jobmaster.admin.job_filters import LogFilterForm
from jobmaster.admin.pages import (
    ReadOnlyPages,
    can,
    can_see_jobs,
    chosen_cluster,
    cluster_context,
    errors_as_messages,
    require,
)
from jobmaster.queries import logs


class LogAdmin(ReadOnlyPages):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.list_page, "changelist")]

    def list_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_view_permission(request) and (can(request, "view_job_payload") or not request.GET.get("of")))
        cluster, filters, listing = chosen_cluster(request), LogFilterForm(request.GET), None
        if filters.is_valid():
            with errors_as_messages(request):
                listing = logs.listing(cluster, filters.wanted(), cursor=request.GET.get("cursor"))
        data = {"listing": listing, "filters": filters, "may_see_jobs": can_see_jobs(request)}
        return self.page(request, "log_list", _("Logs"), **cluster_context(cluster), **data)
