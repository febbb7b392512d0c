from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.views.decorators.http import require_POST

from jobmaster.admin.pages import ReadOnlyPages, can, chosen_cluster, cluster_context, require
from jobmaster.queries import lanes, workers
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock


class StopForm(forms.Form):
    worker = forms.UUIDField()


class WorkerAdmin(ReadOnlyPages):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.list_page, "changelist"), self.route("stop/", require_POST(self.stop), "stop")]

    def list_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_view_permission(request))
        cluster = chosen_cluster(request)
        now = clock.now(cluster.database)
        data = {"workers": workers.listing(cluster, now), "lanes": lanes.listing(cluster, now)}
        return self.page(request, "worker_list", "Workers", **cluster_context(cluster), **data)

    def stop(self, request: HttpRequest) -> HttpResponse:
        require(can(request, "change_worker"))
        cluster, form = chosen_cluster(request), StopForm(request.POST)
        live = live_workers(cluster, clock.now(cluster.database))
        if not form.is_valid() or not (worker := live.filter(pk=form.cleaned_data["worker"]).first()):
            messages.warning(request, "That worker is gone already.")
        elif "confirmed" not in request.POST:
            return self.page(request, "worker_stop", f"Stop {worker}", cluster=cluster, worker=worker)
        else:
            worker.stop()
            self.record(request, cluster, f"Asked the worker {worker} to stop.")
            messages.success(request, f"Asked {worker} to stop.")
        return HttpResponseRedirect(self.url("worker_changelist", cluster=cluster.name))
