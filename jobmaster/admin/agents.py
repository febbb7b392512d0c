"""On a hub: the fleet, and each agent's pages. A page shows what has been answered so far, and fills itself in."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from jobmaster.admin import agent_changes, outcomes, questions
from jobmaster.admin.agent_finding import AgentFinding
from jobmaster.admin.agent_forms import RemoteEnqueueForm, RemoteFilterForm, RemoteJobFilterForm, as_parameters
from jobmaster.admin.pages import ReadOnlyPages, can, errors_as_messages, require
from jobmaster.admin.signals import AgentSignals
from jobmaster.agents.hub import asking
from jobmaster.agents.hub.asking import Outcome, Reading
from jobmaster.agents.protocol import answers, operations
from jobmaster.agents.protocol.operations import Answer, Read
from jobmaster.conf import get_settings
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Agent, Job
from jobmaster.queries.reading import iso, page
from jobmaster.queries.schedules import STATUSES
from jobmaster.store.agents import registrations, requests
from jobmaster.values import cipher

_TAKE = 100
# Seconds between refreshes.
_WHILE_WAITING, _WHILE_WATCHING = "0.25", "3"
_STATUS_HUES = {"online": "ok", "unknown": "degraded"}


class AgentAdmin(ReadOnlyPages):
    def get_urls(self) -> list[URLPattern]:
        finding = AgentFinding(self._read, self._show)
        signal_page = sensitive_post_parameters("value")(AgentSignals(self, self._ask, self._show).page)
        pages: list[tuple[str, Callable[..., HttpResponse], str]] = [
            ("change/", self.overview_page, "change"),
            ("jobs/", self.jobs_page, "jobs"),
            ("jobs/<uuid:pk>/", self.job_page, "job"),
            ("jobs/<uuid:pk>/signal/", signal_page, "signal"),
            ("errors/", finding.errors_page, "errors"),
            ("limits/", finding.limits_page, "limits"),
            ("logs/", finding.logs_page, "logs"),
            ("schedules/", self.schedules_page, "schedules"),
            ("schedules/<uuid:pk>/", self.schedule_page, "schedule"),
            ("workers/", self.workers_page, "workers"),
            ("changes/", self.changes_page, "changes"),
            ("enqueue/", sensitive_post_parameters("args", "kwargs")(self.enqueue_page), "enqueue"),
            ("act/", self.act, "act"),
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
            listing = {"agents": [_summary(agent, now) for agent in found], "cursor": cursor}
        return self.page(request, "agents/fleet", _("Agents"), listing=listing)

    def _read(
        self, request: HttpRequest, agent: Agent, operation: Read[Any, Answer], **parameters: object
    ) -> Reading[Answer]:
        payloads = can(request, "view_job_payload")
        try:
            return asking.read(agent, operation, parameters, request.user.get_username(), payloads=payloads)
        except JobMasterError as error:
            return Reading(None, None, False, str(error))

    def _show(
        self,
        request: HttpRequest,
        agent: Agent,
        tab: str,
        *readings: Reading[Any],
        is_still: bool = False,
        **context: Any,
    ) -> HttpResponse:
        """A page that `is_still` stops refreshing once it has its data, and so keeps what is ticked or typed."""
        now = registrations.now()
        news = agent_changes.recent(agent, now)
        first = readings[0] if readings else None
        data = first.data if first else None
        is_changing = any(one.outcome_at(now) == Outcome.PENDING for one in news)
        # Answered since the reading was made, a change has left the page out of date.
        is_behind = first and first.as_of and any(one.answered_at and one.answered_at > first.as_of for one in news)
        is_online = agent.status_at(now) == Agent.Status.ONLINE
        is_waiting = is_changing or (is_online and is_behind) or any(one.is_pending for one in readings)
        shared = {
            "agent": _summary(agent, now),
            "tab": tab,
            "data": data,
            "remote_cluster": {"name": (data or {}).get("cluster") or request.GET.get("cluster", "")},
            "problems": list(dict.fromkeys(one.problem for one in readings if one.problem)),
            "is_waiting": is_waiting,
            "as_of": iso(first.as_of) if first else None,
            "live": _WHILE_WAITING if is_waiting else "" if is_still and data else _WHILE_WATCHING,
            **agent_changes.news(news, now),
            "may_operate": _may_operate(request, agent) and is_online,
            "remote": True,
            "job_url": self.url("agent_jobs", agent.pk),
            "schedule_url": self.url("agent_schedules", agent.pk),
        }
        return self.page(request, f"agents/{context.pop('template', tab)}", agent.name, **shared | context)

    def overview_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        cluster = request.GET.get("cluster")
        overview = self._read(request, agent, operations.OVERVIEW, cluster=cluster)
        health = self._read(request, agent, operations.HEALTH, cluster=cluster)
        return self._show(request, agent, "overview", overview, health, health=health.data)

    def workers_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        reading = self._read(request, agent, operations.WORKERS, cluster=request.GET.get("cluster"))
        return self._show(request, agent, "workers", reading)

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
            return self._show(request, agent, kind, template="list", filters=filters, live="", **context)
        reading = self._read(request, agent, operations.READS[f"list_{kind}"], **as_parameters(request, filters))
        rows: list[answers.Ruling] = reading.data[kind] if reading.data else []
        context |= {"filters": filters, "rows": rows, "tick": _may_operate(request, agent) and any(map(_open, rows))}
        context["described"] = agent_changes.described(rows)
        return self._show(request, agent, kind, reading, is_still=True, template="list", **context)

    def job_page(self, request: HttpRequest, agent: Agent, pk: UUID) -> HttpResponse:
        reading = self._read(request, agent, operations.SHOW_JOB, id=str(pk))
        job = reading.data
        actions = [name for name in ("retry", "cancel") if job and name in job["operations"] and _open(job)]
        is_still = bool(job and job["finished_at"])
        return self._show(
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
        reading = self._read(request, agent, operations.SHOW_SCHEDULE, id=str(pk))
        actions = []
        if (schedule := reading.data) and _open(schedule):
            actions = ["trigger", *{"active": ["pause"], "retired": []}.get(schedule["status"], ["resume"])]
        return self._show(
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
        return self._show(request, agent, "changes", listing=listing, news=[])

    def enqueue_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        require(can(request, "operate_agent") and can(request, "enqueue_job") and not get_settings().hub.read_only)
        form = RemoteEnqueueForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                if not cipher.is_installed():
                    self._refuse_secrets(request, agent, form.cleaned_data["job_name"])
                self._ask(request, agent, "enqueue", form.parameters())
                return HttpResponseRedirect(self.url("agent_changes", agent.pk))
            except JobMasterError as error:
                form.add_refusal(error)
        reading = self._read(request, agent, operations.LIST_JOB_TYPES)
        job_types = [one for one in reading.data["job_types"] if asking.allows(one["name"])] if reading.data else []
        form.offer(job_types)
        # A refresh would empty a form that is being filled in.
        still: dict[str, Any] = {"live": ""} if job_types or form.is_bound else {}
        return self._show(request, agent, "enqueue", reading, form=form, job_types=job_types, news=[], **still)

    def _refuse_secrets(self, request: HttpRequest, agent: Agent, job_name: str) -> None:
        known = self._read(request, agent, operations.LIST_JOB_TYPES).data
        if known and any(one["name"] == job_name and one.get("has_secrets") for one in known["job_types"]):
            raise cipher.NoCryptography(f"{job_name} has secret arguments. To keep them encrypted, the hub")

    def act(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        require(can(request, "operate_agent") and not get_settings().hub.read_only)
        fallback, action = self.url("agent_changes", agent.pk), request.POST.get("action", "")
        if request.method != "POST":
            return HttpResponseRedirect(fallback)
        ticked, report = agent_changes.targets(request, action), outcomes.Report()
        if not 0 < len(ticked) <= agent_changes.MOST_TICKED:
            messages.warning(request, _("Tick from 1 to %(most)d rows.") % {"most": agent_changes.MOST_TICKED})
            return self.back(request, fallback)
        if (question := agent_changes.question(agent, action, ticked)) and questions.agreed(
            request, question.terms
        ) is None:
            return self.ask(request, agent.name, question)
        for one in ticked:
            try:
                self._ask(request, agent, action, {"id": one.id, "job_name": one.job_type}, one.name)
            except JobMasterError as error:
                report.refused(one.name, error)
        report.tell(request)
        return self.back(request, fallback)

    def _ask(
        self, request: HttpRequest, agent: Agent, operation: str, parameters: Mapping[str, object], name: str = ""
    ) -> None:
        asked = asking.change(agent, operation, parameters, request.user.get_username(), name)
        self.record(request, agent, lambda: f"Asked: {asked.description}. Request {asked.pk}.")


def _may_operate(request: HttpRequest, agent: Agent) -> bool:
    return can(request, "operate_agent") and not get_settings().hub.read_only and not agent.read_only


def _open(row: answers.Ruling) -> bool:
    """Whether both sides' rules let this job or schedule be changed."""
    return row["may_change"] and asking.allows(row["job_type"])


def _summary(agent: Agent, now: datetime) -> dict[str, object]:
    status = agent.status_at(now)
    plain = {name: getattr(agent, name) for name in ("id", "name", "version", "read_only", "shares_payloads")}
    return plain | {
        "vitals": agent.report,
        "status": status,
        "is_gone": agent.forget_at < now,
        "hue": _STATUS_HUES.get(status, ""),
        "last_heard_at": iso(agent.last_heard_at),
    }
