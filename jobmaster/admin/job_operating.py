"""All that the pages of jobs post to: enqueueing, pausing a lane, and the actions."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

import jobmaster
from jobmaster.admin import job_actions
from jobmaster.admin.job_actions import ACTIONS, Action
from jobmaster.admin.job_filters import JobFilterForm
from jobmaster.admin.job_forms import EnqueueForm
from jobmaster.admin.pages import ReadOnlyPages, can, chosen_cluster, errors_as_messages, require
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Job
from jobmaster.queries import selection
from jobmaster.queries.reading import MOST_TAKEN, SearchTooSlow
from jobmaster.store.cluster import lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table

_MOST_COUNTED = 1_000_000


class ActionForm(forms.Form):
    action = forms.ChoiceField(choices=[(name, name) for name in ACTIONS])
    everything = forms.BooleanField(required=False)
    confirmed = forms.BooleanField(required=False)
    # The state of a walk: its last id, how far it has come, and how many jobs it has changed of how many.
    until = forms.UUIDField(required=False)
    after = forms.UUIDField(required=False)
    done = forms.IntegerField(required=False, min_value=0)
    total = forms.IntegerField(required=False, min_value=0)

    def clean(self) -> None:
        given = self.data.getlist("job")[:MOST_TAKEN]  # type: ignore[attr-defined]
        self.cleaned_data["jobs"] = [forms.UUIDField().clean(pk) for pk in given]


class JobOperating(ReadOnlyPages):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("add/", sensitive_post_parameters("args", "kwargs", "metadata")(self.enqueue_page), "add"),
            self.route("act/", require_POST(self.act), "act"),
            self.route("lanes/", require_POST(self.pause_lane), "lane"),
        ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return can(request, "enqueue_job")

    def _offered(self, request: HttpRequest, cluster: ClusterConfig) -> dict[str, Action]:
        return {name: one for name, one in ACTIONS.items() if can(request, one.permission) and not cluster.is_archived}

    def enqueue_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_add_permission(request))
        form = EnqueueForm(request.POST if request.method == "POST" else None, initial=request.GET.dict())
        if form.is_valid():
            given = form.cleaned_data
            try:
                job = jobmaster.enqueue(given["name"], given["args"], given["kwargs"], **form.options())
            except JobMasterError as error:
                form.add_error(None, str(error))
            else:
                self.log_addition(request, job, "Enqueued.")
                messages.success(request, f"Enqueued {job.name}.")
                may_see = self.has_view_permission(request)
                return HttpResponseRedirect(self.url("job_change", job.pk) if may_see else request.path)
        return self.page(request, "form", "Enqueue a job", form=form, submit="Enqueue")

    def pause_lane(self, request: HttpRequest) -> HttpResponse:
        require(can(request, "operate_job"))
        cluster, lane, pause = chosen_cluster(request), request.POST.get("lane", ""), "pause" in request.POST
        with errors_as_messages(request):
            lanes.set_paused(cluster, lane, pause)
            message = f"{'Paused' if pause else 'Resumed'} the lane {lane}."
            self.record(request, cluster, message)
            messages.success(request, message)
        return self.back(request, self.url("job_changelist", cluster=cluster.name))

    def act(self, request: HttpRequest) -> HttpResponse:
        """On the ticked jobs or, with `everything`, on all that match the filters in the query string."""
        form, filters, cluster = ActionForm(request.POST), JobFilterForm(request), chosen_cluster(request)
        if not form.is_valid() or not filters.is_valid():
            raise BadRequest("This is no action on jobs.")
        given, action = form.cleaned_data, ACTIONS[form.cleaned_data["action"]]
        require(self.has_view_permission(request) and can(request, action.permission))
        everything = table(Job, cluster.database)
        with errors_as_messages(request):
            cluster.require_writable()
            if given["everything"]:
                # Jobs that arrive after the question was asked are left alone.
                given["until"] = given["until"] or everything.order_by("pk").values_list("pk", flat=True).last()
                selected = selection.select(cluster, wanted := filters.wanted())
                if wanted.search or wanted.cause:
                    ids, cursor = selection.step(cluster, wanted, None)
                    while cursor:
                        more, cursor = selection.step(cluster, wanted, cursor)
                        ids += more
                    selected = everything.filter(pk__in=ids)
                selected = selected.filter(pk__lte=given["until"] or UUID(int=0))
            else:
                selected = everything.filter(cluster=cluster.name, pk__in=given["jobs"])
            if not given["everything"] and not given["jobs"]:
                messages.warning(request, "Tick the jobs first.")
            elif (given["everything"] or action.warning) and not given["confirmed"]:
                return self._ask(request, cluster, action, selected, given)
            elif not given["everything"]:
                self._act_on_ticked(request, action, selected, len(given["jobs"]))
                if given["action"] == "purge" and "/change/" in request.POST.get("next", "") and not selected.exists():
                    return HttpResponseRedirect(self.url("job_changelist", cluster=cluster.name))
            elif progress := self._take_step(request, cluster, action, selected, given):
                return progress
        return self.back(request, self.url("job_changelist", cluster=cluster.name))

    def _ask(
        self,
        request: HttpRequest,
        cluster: ClusterConfig,
        action: Action,
        selected: QuerySet[Job],
        given: dict[str, Any],
    ) -> HttpResponse:
        try:
            given["total"] = job_actions.count(action, selected, _MOST_COUNTED + 1)
        except SearchTooSlow:
            given["total"] = None
        if given["total"] is not None and given["total"] > _MOST_COUNTED:
            given["total"] = None
        return self.page(request, "job_action", f"{action.label} jobs", cluster=cluster, action=action, walk=given)

    def _act_on_ticked(self, request: HttpRequest, action: Action, selected: QuerySet[Job], ticked: int) -> None:
        changed = 0
        for job in selected.filter(action.applies_to).only("name").order_by("pk"):
            if action.apply(selected.filter(pk=job.pk)):
                self.record(request, job, f"{action.done}.")
                changed += 1
        if changed:
            messages.success(request, f"{action.done} {_jobs(changed)}.")
        if changed < ticked:
            messages.warning(request, f"Passed over {_jobs(ticked - changed)}. Only {action.rule}.")

    def _take_step(
        self,
        request: HttpRequest,
        cluster: ClusterConfig,
        action: Action,
        selected: QuerySet[Job],
        given: dict[str, Any],
    ) -> HttpResponse | None:
        """Returns the page that goes on, if there is more to do."""
        changed, given["after"] = job_actions.step(action, selected, given["after"])
        given["done"] = (given["done"] or 0) + changed
        if changed:
            self.record(
                request, cluster, f"{action.done} {_jobs(changed)} matching {request.GET.urlencode() or 'any'}."
            )
        if given["after"]:
            return self.page(request, "job_action", f"{action.label} jobs", cluster=cluster, action=action, walk=given)
        messages.success(request, f"{action.done} {_jobs(given['done'])}.")
        return None


def _jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"
