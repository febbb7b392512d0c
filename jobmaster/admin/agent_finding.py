"""An agent's errors, limits and logs, on the hub."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse

from jobmaster.admin.agent_forms import as_parameters
from jobmaster.admin.job_filters import ErrorFilterForm, LogFilterForm
from jobmaster.admin.pages import can, require
from jobmaster.agents.hub.asking import Reading
from jobmaster.agents.protocol import operations
from jobmaster.agents.protocol.operations import Read
from jobmaster.models import Agent


@dataclass(frozen=True)
class AgentFinding:
    read: Callable[..., Reading[Any]]
    show: Callable[..., HttpResponse]

    def errors_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        return self._filtered(request, agent, "errors", operations.LIST_ERRORS, ErrorFilterForm(request.GET))

    def limits_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        reading = self.read(request, agent, operations.LIST_LIMITS, cluster=request.GET.get("cluster"))
        return self.show(request, agent, "limits", reading)

    def logs_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        require(can(request, "view_job_payload"))
        filters, cursor = LogFilterForm(request.GET), request.GET.get("cursor")
        return self._filtered(request, agent, "logs", operations.LIST_LOGS, filters, cursor=cursor)

    def _filtered(
        self,
        request: HttpRequest,
        agent: Agent,
        tab: str,
        operation: Read[Any, Any],
        filters: ErrorFilterForm | LogFilterForm,
        **more: object,
    ) -> HttpResponse:
        if not filters.is_valid():
            return self.show(request, agent, tab, filters=filters, live="")
        reading = self.read(request, agent, operation, **as_parameters(request, filters), **more)
        return self.show(request, agent, tab, reading, is_still=True, filters=filters)
