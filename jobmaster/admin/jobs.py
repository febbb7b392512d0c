"""The list of jobs, and a job's page."""

from contextlib import suppress
from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from jobmaster.admin.job_filters import ErrorFilterForm, JobFilterForm
from jobmaster.admin.job_operating import JobOperating
from jobmaster.admin.pages import can, chosen_cluster, cluster_context, errors_as_messages, require
from jobmaster.admin.signals import signal_page
from jobmaster.exceptions import UnknownJob
from jobmaster.models import Job
from jobmaster.queries import errors, job_detail, job_list, jobs, limits
from jobmaster.queries.selection import JobFilter
from jobmaster.store.cluster import clusters, lookup


class JobAdmin(JobOperating):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_page, "changelist"),
            self.route("errors/", self.errors_page, "errors"),
            self.route("limits/", self.limits_page, "limits"),
            *super().get_urls(),
            self.route("<object_id>/change/", self.job_page, "change"),
            self.route("<object_id>/signal/", sensitive_post_parameters("value")(partial(signal_page, self)), "signal"),
            self.route("<object_id>/history/", self.history_view, "history"),
        ]

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Job | None:
        with suppress(UnknownJob):
            return lookup.get_job(object_id)
        return None

    def list_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_view_permission(request))
        cluster, filters = chosen_cluster(request), JobFilterForm(request)
        listing, wanted = None, JobFilter()
        if filters.is_valid():
            wanted = filters.wanted()
            if wanted.search and (job := self.get_object(request, wanted.search)):
                return HttpResponseRedirect(self.url("job_change", job.pk))
            with errors_as_messages(request):
                listing = job_list.listing(cluster, wanted, cursor=request.GET.get("cursor"))
        # Only a job's own page offers to start it again.
        unfit = {"restart", *(("cancel", "run_now", "release") if wanted.status in Job.FINISHED else ())}
        unfit |= {"retry"} if wanted.status == Job.Status.SUCCEEDED else set()
        unfit |= {"retry", "purge", "release"} if wanted.status in Job.WAITING else set()
        unfit |= {"retry", "purge", "run_now"} if wanted.status in Job.ACTIVE else set()
        return self.page(
            request,
            "job_list",
            _("Jobs"),
            **cluster_context(cluster),
            filters=filters,
            wanted=wanted,
            listing=listing,
            tabs=dict.fromkeys(Job.Status.values) if wanted.is_narrowed else jobs.counts(cluster),
            actions={name: one for name, one in self._offered(request, cluster).items() if name not in unfit},
        )

    def errors_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_view_permission(request))
        cluster, filters, found = chosen_cluster(request), ErrorFilterForm(request.GET), None
        if filters.is_valid():
            with errors_as_messages(request):
                found = errors.grouped(cluster, **filters.cleaned_data, payloads=can(request, "view_job_payload"))
        actions = {name: one for name, one in self._offered(request, cluster).items() if name in ("retry", "purge")}
        data = {"errors": found, "filters": filters, "actions": actions, "jobs_url": self.url("job_changelist")}
        return self.page(request, "errors", _("Errors"), **cluster_context(cluster), **data)

    def limits_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_view_permission(request))
        cluster, found = chosen_cluster(request), None
        with errors_as_messages(request):
            found = limits.listing(cluster, payloads=can(request, "view_job_payload"))
        data = {"limits": found, "jobs_url": self.url("job_changelist")}
        return self.page(request, "limits", _("Limits"), **cluster_context(cluster), **data)

    def job_page(self, request: HttpRequest, object_id: str) -> HttpResponse:
        require(self.has_view_permission(request))
        if not (job := self.get_object(request, object_id)):
            messages.warning(request, _("There is no job %(id)s. It may have been purged.") % {"id": object_id})
            return HttpResponseRedirect(self.url("job_changelist"))
        cluster = clusters.get(job.cluster)
        data = job_detail.detail(job, payloads=can(request, "view_job_payload"))
        fitting = [*data["operations"], *["purge"] * job.is_finished]
        fitting += ["restart"] if "retry" in fitting and data["steps"] else []
        actions = {name: one for name, one in self._offered(request, cluster).items() if name in fitting}
        may_signal = can(request, "operate_job")
        return self.page(request, "job", job.name, cluster=cluster, job=data, actions=actions, may_signal=may_signal)
