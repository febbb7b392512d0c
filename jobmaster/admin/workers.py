from datetime import datetime

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from jobmaster.admin import questions
from jobmaster.admin.pages import ReadOnlyPages, can, chosen_cluster, cluster_context, require
from jobmaster.admin.questions import Question
from jobmaster.conf import get_settings
from jobmaster.models import Job, Worker
from jobmaster.queries import jobs, lanes, wording, workers
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock


class StopForm(forms.Form):
    worker = forms.UUIDField()


class WorkerAdmin(ReadOnlyPages):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.list_page, "changelist"), self.action_route("stop/", self.stop, "stop")]

    def list_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_view_permission(request))
        cluster = chosen_cluster(request)
        now = clock.now(cluster.database)
        data = {"workers": workers.listing(cluster, now), "lanes": lanes.listing(cluster, now)}
        return self.page(request, "worker_list", _("Workers"), **cluster_context(cluster), **data)

    def stop(self, request: HttpRequest) -> HttpResponse:
        require(can(request, "change_worker"))
        cluster, form = chosen_cluster(request), StopForm(request.POST)
        now = clock.now(cluster.database)
        if not form.is_valid() or not (
            worker := live_workers(cluster, now).filter(pk=form.cleaned_data["worker"]).first()
        ):
            messages.warning(request, _("That worker is gone already."))
        elif worker.stop_requested:
            messages.warning(request, _("%(worker)s is stopping already.") % {"worker": worker})
        elif questions.agreed(request, (question := _before_stopping(cluster, worker, now)).terms) is None:
            return self.ask(request, _("Stop a worker"), question, cluster=cluster)
        else:
            worker.stop()
            self.record(request, cluster, lambda: f"Asked the worker {worker} to stop.")
            messages.success(request, _("Asked %(worker)s to stop.") % {"worker": worker})
        return HttpResponseRedirect(self.list_url(request))


def _before_stopping(cluster: ClusterConfig, worker: Worker, now: datetime) -> Question:
    patience = wording.span(get_settings().worker.shutdown_timeout.total_seconds())
    effects = [
        _("It will claim no more jobs and exit, in every cluster that it serves. It cannot be started from here."),
        _(
            "A job that is still running after its SHUTDOWN_TIMEOUT (%(span)s in this site's settings) is cut off. "
            "It runs again later, unless it allows no retries."
        )
        % {"span": patience},
    ]
    if running := jobs.with_status(cluster, Job.Status.RUNNING).filter(worker_id=worker.pk).count():
        effects.append(
            ngettext("It is running %(count)d job here.", "It is running %(count)d jobs here.", running)
            % {"count": running}
        )
    losses = _losses(cluster, worker, now)
    text = _("Stop %(worker)s?") % {"worker": worker}
    return Question(text, effects + losses, _("Yes, stop it"), (worker.pk, losses), is_dangerous=True)


def _losses(cluster: ClusterConfig, worker: Worker, now: datetime) -> list[str]:
    """What no other process will do."""
    others = list(live_workers(cluster, now).filter(stop_requested=False).exclude(pk=worker.pk).defer("job_names"))
    own_lanes = [lane["name"] for lane in lanes.listing(cluster, now) if worker.serves(lane["name"])]
    unserved = [lane for lane in own_lanes if not any(other.serves(lane) for other in others)]
    losses = []
    if worker.runs_jobs and not any(other.runs_jobs for other in others):
        losses.append(_("This is the last worker of %(cluster)s: no job will run until another starts."))
    elif unserved:
        losses.append(_("No other worker serves these lanes: %(lanes)s."))
    if worker.coordinates and not any(other.coordinates for other in others):
        losses.append(_("This is the last coordinator of %(cluster)s: no schedule will fire until another starts."))
    return [loss % {"cluster": cluster.name, "lanes": ", ".join(unserved)} for loss in losses]
