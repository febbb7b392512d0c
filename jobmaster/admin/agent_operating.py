"""On a hub: the pages that ask an agent for a change."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from jobmaster.admin import agent_changes, agent_pages, outcomes, questions, signals
from jobmaster.admin.agent_forms import RemoteEnqueueForm, RemoteJobFilterForm, as_parameters
from jobmaster.admin.pages import Pages, can, require
from jobmaster.agents.hub import asking
from jobmaster.agents.protocol import operations
from jobmaster.conf import get_settings
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Agent, Job
from jobmaster.values import cipher, payload


def enqueue_page(pages: Pages, request: HttpRequest, agent: Agent) -> HttpResponse:
    _require_leave(request)
    require(can(request, "enqueue_job"))
    form = RemoteEnqueueForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            if not cipher.is_installed():
                _refuse_secrets(request, agent, form.cleaned_data["job_name"])
            _ask(pages, request, agent, "enqueue", form.parameters())
            return HttpResponseRedirect(pages.url("agent_changes", agent.pk))
        except JobMasterError as error:
            form.add_refusal(error)
    reading = agent_pages.read(request, agent, operations.LIST_JOB_TYPES)
    job_types = [one for one in reading.data["job_types"] if asking.allows(one["name"])] if reading.data else []
    form.offer(job_types)
    # A refresh would empty a form that is being filled in.
    still: dict[str, Any] = {"live": ""} if job_types or form.is_bound else {}
    return agent_pages.show(pages, request, agent, "enqueue", reading, form=form, job_types=job_types, news=[], **still)


def _refuse_secrets(request: HttpRequest, agent: Agent, job_name: str) -> None:
    known = agent_pages.read(request, agent, operations.LIST_JOB_TYPES).data
    if known and any(one["name"] == job_name and one.get("has_secrets") for one in known["job_types"]):
        raise cipher.NoCryptography(f"{job_name} has secret arguments. To keep them encrypted, the hub")


def signal_page(pages: Pages, request: HttpRequest, agent: Agent, pk: UUID) -> HttpResponse:
    _require_leave(request)
    (name, form), job_name = signals.name_and_form(request), request.GET.get("type", "")
    if form.is_valid():
        value = payload.dumps(form.cleaned_data["value"])
        try:
            _ask(pages, request, agent, "signal", {"id": str(pk), "job_name": job_name, "name": name, "value": value})
            return HttpResponseRedirect(pages.url("agent_job", agent.pk, pk))
        except JobMasterError as error:
            form.add_error(None, str(error))
    texts: dict[str, Any] = signals.texts(name, job_name)
    return agent_pages.show(pages, request, agent, "jobs", template="signal", form=form, live="", **texts)


def retry_group_page(pages: Pages, request: HttpRequest, agent: Agent) -> HttpResponse:
    """An agent changes jobs by their ids, so this lists an error group's latest, and asks about just those."""
    if request.method == "POST":
        return act(pages, request, agent)
    _require_leave(request)
    if not (filters := RemoteJobFilterForm(request)).is_valid():
        raise BadRequest("This is no selection of jobs.")
    wanted = as_parameters(request, filters) | {"status": Job.Status.FAILED.value, "take": agent_changes.MOST_TICKED}
    reading = agent_pages.read(request, agent, operations.LIST_JOBS, **wanted)
    rows = list(filter(agent_pages.is_open, reading.data["jobs"])) if reading.data else []
    ticked = [agent_changes.Target(row["id"], row["job_type"], row["name"]) for row in rows]
    question = agent_changes.question(agent, "retry", ticked)
    period = {name: request.GET[name] for name in ("cluster", "since", "until") if name in request.GET}
    context: dict[str, Any] = {
        "rows": rows,
        "described": agent_changes.described(rows),
        "selected": filters.words(),
        "question": question,
        "seal": questions.sealed(request, question.terms, {}),
        "back": pages.url("agent_errors", agent.pk, **period),
    }
    return agent_pages.show(pages, request, agent, "errors", reading, is_still=True, template="retry_group", **context)


def act(pages: Pages, request: HttpRequest, agent: Agent) -> HttpResponse:
    _require_leave(request)
    fallback, action = pages.url("agent_changes", agent.pk), request.POST.get("action", "")
    if request.method != "POST":
        return HttpResponseRedirect(fallback)
    ticked, report = agent_changes.targets(request, action), outcomes.Report()
    if not 0 < len(ticked) <= agent_changes.MOST_TICKED:
        messages.warning(request, _("Tick from 1 to %(most)d rows.") % {"most": agent_changes.MOST_TICKED})
        return pages.back(request, fallback)
    # As on the installation's own pages, work is started or cancelled in bulk only after a question.
    if len(ticked) > 1 and action not in ("pause", "resume"):
        question = agent_changes.question(agent, action, ticked)
        if questions.agreed(request, question.terms) is None:
            return pages.ask(request, agent.name, question)
    for one in ticked:
        try:
            _ask(pages, request, agent, action, {"id": one.id, "job_name": one.job_type}, one.name)
        except JobMasterError as error:
            report.refused(one.name, error)
    report.tell(request)
    return pages.back(request, fallback)


def _ask(
    pages: Pages, request: HttpRequest, agent: Agent, operation: str, parameters: Mapping[str, object], name: str = ""
) -> None:
    asked = asking.change(agent, operation, parameters, request.user.get_username(), name)
    pages.record(request, agent, lambda: f"Asked: {asked.description}. Request {asked.pk}.")


def _require_leave(request: HttpRequest) -> None:
    require(can(request, "operate_agent") and not get_settings().hub.read_only)
