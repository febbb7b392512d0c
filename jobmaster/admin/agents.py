"""On a hub: the fleet, and the pages of each agent's jobs, schedules and workers."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from jobmaster.admin import agent_changes, agent_finding, agent_operating, agent_pages
from jobmaster.admin.agent_forms import RemoteFilterForm, RemoteJobFilterForm, as_parameters
from jobmaster.admin.pages import ReadOnlyPages, can, errors_as_messages, require
from jobmaster.agents.protocol import answers, operations
from jobmaster.conf import get_settings
from jobmaster.models import Agent, Job
from jobmaster.queries.reading import page
from jobmaster.queries.schedules import STATUSES
from jobmaster.store.agents import registrations, requests

_TAKE = 100


class AgentAdmin(ReadOnlyPages):
    def get_urls(self) -> list[URLPattern]:
        pages: list[tuple[str, Callable[..., HttpResponse], str]] = [
            ("change/", self.overview_page, "change"),
            ("jobs/", self.jobs_page, "jobs"),
            ("jobs/<uuid:pk>/", self.job_page, "job"),
            (
                "jobs/<uuid:pk>/signal/",
                sensitive_post_parameters("value")(partial(agent_operating.signal_page, self)),
                "signal",
            ),
            ("errors/", partial(agent_finding.errors_page, self), "errors"),
            ("errors/retry/", partial(agent_operating.retry_group_page, self), "retry_group"),
            ("limits/", partial(agent_finding.limits_page, self), "limits"),
            ("logs/", partial(agent_finding.logs_page, self), "logs"),
            ("schedules/", self.schedules_page, "schedules"),
            ("schedules/<uuid:pk>/", self.schedule_page, "schedule"),
            ("workers/", self.workers_page, "workers"),
            ("changes/", self.changes_page, "changes"),
            (
                "enqueue/",
                sensitive_post_parameters("args", "kwargs")(partial(agent_operating.enqueue_page, self)),
                "enqueue",
            ),
            ("act/", partial(agent_operating.act, self), "act"),
        ]
        of_agents = [self.route(f"<uuid:agent_id>/{tail}", self._of_agent(view), name) for tail, view, name in pages]
        return [self.route("", self.fleet_page, "changelist"), *of_agents]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return get_settings().hub.enabled and can(request, "view_agent")

    def _of_agent(self, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        def with_agent(request: HttpRequest, agent_id: UUID, **rest: Any) -> HttpResponse:
            require(self.has_view_permission(request))
            if not (agent := registrations.every().filter(pk=agent_id).first()):
                messages.warning(request, _("The hub has forgotten that agent."))
                return HttpResponseRedirect(self.url("agent_changelist"))
            registrations.watch(agent, registrations.now())
            return view(request, agent, **rest)

        return with_agent

    def fleet_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_view_permission(request))
        registrations.tidy()
        now, listing = registrations.now(), None
        with errors_as_messages(request):
            found, cursor = page(registrations.every(), ("name",), _TAKE, request.GET.get("cursor"))
            listing = {"agents": [agent_pages.summary(agent, now) for agent in found], "cursor": cursor}
        return self.page(request, "agents/fleet", _("Agents"), listing=listing)

    def overview_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        cluster = request.GET.get("cluster")
        overview = agent_pages.read(request, agent, operations.OVERVIEW, cluster=cluster)
        health = agent_pages.read(request, agent, operations.HEALTH, cluster=cluster)
        return agent_pages.show(self, request, agent, "overview", overview, health, health=health.data)

    def workers_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        reading = agent_pages.read(request, agent, operations.WORKERS, cluster=request.GET.get("cluster"))
        return agent_pages.show(self, request, agent, "workers", reading)

    def jobs_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        filters = RemoteJobFilterForm(request)
        return self._list(request, agent, "jobs", filters, statuses=Job.Status.values, actions=["retry", "cancel"])

    def schedules_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        actions = ["trigger", "pause", "resume"]
        return self._list(
            request, agent, "schedules", RemoteFilterForm(request.GET), statuses=STATUSES, actions=actions
        )

    def _list(self, request: HttpRequest, agent: Agent, kind: str, filters: forms.Form, **context: Any) -> HttpResponse:
        if not filters.is_valid():
            return agent_pages.show(self, request, agent, kind, template="list", filters=filters, live="", **context)
        reading = agent_pages.read(request, agent, operations.READS[f"list_{kind}"], **as_parameters(request, filters))
        rows: list[answers.Ruling] = reading.data[kind] if reading.data else []
        context |= {
            "filters": filters,
            "rows": rows,
            "tick": agent_pages.may_operate(request, agent) and any(map(agent_pages.is_open, rows)),
        }
        context["described"] = agent_changes.described(rows)
        return agent_pages.show(self, request, agent, kind, reading, is_still=True, template="list", **context)

    def job_page(self, request: HttpRequest, agent: Agent, pk: UUID) -> HttpResponse:
        reading = agent_pages.read(request, agent, operations.SHOW_JOB, id=str(pk))
        job = reading.data
        actions = [
            name for name in ("retry", "cancel") if job and name in job["operations"] and agent_pages.is_open(job)
        ]
        is_still = bool(job and job["finished_at"])
        return agent_pages.show(
            self,
            request,
            agent,
            "jobs",
            reading,
            is_still=is_still,
            template="job",
            actions=actions,
            described=agent_changes.described([job] if job else []),
        )

    def schedule_page(self, request: HttpRequest, agent: Agent, pk: UUID) -> HttpResponse:
        reading = agent_pages.read(request, agent, operations.SHOW_SCHEDULE, id=str(pk))
        actions = []
        if (schedule := reading.data) and agent_pages.is_open(schedule):
            actions = ["trigger", *{"active": ["pause"], "retired": []}.get(schedule["status"], ["resume"])]
        return agent_pages.show(
            self,
            request,
            agent,
            "schedules",
            reading,
            template="schedule",
            actions=actions,
            described=agent_changes.described([schedule] if schedule else []),
        )

    def changes_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        now, listing = registrations.now(), None
        with errors_as_messages(request):
            changes = requests.latest(agent, "")
            found, cursor = page(changes, ("-created_at", "-id"), _TAKE, request.GET.get("cursor"))
            listing = {"changes": [agent_changes.row(one, now) for one in found], "cursor": cursor}
        return agent_pages.show(self, request, agent, "changes", listing=listing, news=[])
