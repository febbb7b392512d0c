"""An agent's errors, limits and logs, on the hub."""

from typing import Any

from django.http import HttpRequest, HttpResponse

from jobmaster.admin import agent_pages
from jobmaster.admin.agent_forms import as_parameters
from jobmaster.admin.job_filters import ErrorFilterForm, LogFilterForm
from jobmaster.admin.pages import Pages, can, require
from jobmaster.agents.protocol import operations
from jobmaster.agents.protocol.operations import Read
from jobmaster.models import Agent


def errors_page(pages: Pages, request: HttpRequest, agent: Agent) -> HttpResponse:
    return _filtered(pages, request, agent, "errors", operations.LIST_ERRORS, ErrorFilterForm(request.GET))


def limits_page(pages: Pages, request: HttpRequest, agent: Agent) -> HttpResponse:
    reading = agent_pages.read(request, agent, operations.LIST_LIMITS, cluster=request.GET.get("cluster"))
    return agent_pages.show(pages, request, agent, "limits", reading)


def logs_page(pages: Pages, request: HttpRequest, agent: Agent) -> HttpResponse:
    require(can(request, "view_job_payload"))
    filters, cursor = LogFilterForm(request.GET), request.GET.get("cursor")
    return _filtered(pages, request, agent, "logs", operations.LIST_LOGS, filters, cursor=cursor)


def _filtered(
    pages: Pages,
    request: HttpRequest,
    agent: Agent,
    tab: str,
    operation: Read[Any, Any],
    filters: ErrorFilterForm | LogFilterForm,
    **more: object,
) -> HttpResponse:
    if not filters.is_valid():
        return agent_pages.show(pages, request, agent, tab, filters=filters, live="")
    reading = agent_pages.read(request, agent, operation, **as_parameters(request, filters), **more)
    return agent_pages.show(pages, request, agent, tab, reading, is_still=True, filters=filters)
