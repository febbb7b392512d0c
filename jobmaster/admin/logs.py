import logging

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from jobmaster.admin.pages import ReadOnlyPages, can, chosen_cluster, cluster_context, errors_as_messages, require
from jobmaster.queries import logs

_LEVELS = {"warning": logging.WARNING, "error": logging.ERROR}


class LogAdmin(ReadOnlyPages):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.list_page, "changelist")]

    def list_page(self, request: HttpRequest) -> HttpResponse:
        of_jobs, level = request.GET.get("of") == "jobs", request.GET.get("level", "")
        require(self.has_view_permission(request) and (can(request, "view_job_payload") or not of_jobs))
        cluster, listing = chosen_cluster(request), None
        with errors_as_messages(request):
            cursor = request.GET.get("cursor")
            listing = logs.listing(cluster, of_jobs=of_jobs, level=_LEVELS.get(level, 0), cursor=cursor)
        data = {"listing": listing, "of_jobs": of_jobs, "level": level, "levels": list(_LEVELS)}
        return self.page(request, "log_list", "Logs", **cluster_context(cluster), **data)
