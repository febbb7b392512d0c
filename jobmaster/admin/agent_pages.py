"""What an agent's pages share. A page shows what has been answered so far, and fills itself in."""

from datetime import datetime
from typing import Any

from django.http import HttpRequest, HttpResponse

from jobmaster.admin import agent_changes
from jobmaster.admin.pages import Pages, can
from jobmaster.agents.hub import asking
from jobmaster.agents.hub.asking import Outcome, Reading
from jobmaster.agents.protocol import answers
from jobmaster.agents.protocol.operations import Answer, Read
from jobmaster.conf import get_settings
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Agent
from jobmaster.queries.reading import iso
from jobmaster.store.agents import registrations

# Seconds between refreshes.
_WHILE_WAITING, _WHILE_WATCHING = "0.25", "3"
_STATUS_HUES = {"online": "ok", "unknown": "degraded"}


def read(request: HttpRequest, agent: Agent, operation: Read[Any, Answer], **parameters: object) -> Reading[Answer]:
    payloads = can(request, "view_job_payload")
    try:
        return asking.read(agent, operation, parameters, request.user.get_username(), payloads=payloads)
    except JobMasterError as error:
        return Reading(None, None, False, str(error))


def show(
    pages: Pages,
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
        "agent": summary(agent, now),
        "tab": tab,
        "data": data,
        "remote_cluster": {"name": (data or {}).get("cluster") or request.GET.get("cluster", "")},
        "problems": list(dict.fromkeys(one.problem for one in readings if one.problem)),
        "is_waiting": is_waiting,
        "as_of": iso(first.as_of) if first else None,
        "live": _WHILE_WAITING if is_waiting else "" if is_still and data else _WHILE_WATCHING,
        **agent_changes.news(news, now),
        "may_operate": may_operate(request, agent) and is_online,
        "remote": True,
        "job_url": pages.url("agent_jobs", agent.pk),
        "schedule_url": pages.url("agent_schedules", agent.pk),
    }
    return pages.page(request, f"agents/{context.pop('template', tab)}", agent.name, **shared | context)


def may_operate(request: HttpRequest, agent: Agent) -> bool:
    return can(request, "operate_agent") and not get_settings().hub.read_only and not agent.read_only


def is_open(row: answers.Ruling) -> bool:
    """Whether both sides' rules let this job or schedule be changed."""
    return row["may_change"] and asking.allows(row["job_type"])


def summary(agent: Agent, now: datetime) -> dict[str, object]:
    status = agent.status_at(now)
    plain = {name: getattr(agent, name) for name in ("id", "name", "version", "read_only", "shares_payloads")}
    return plain | {
        "vitals": agent.report,
        "status": status,
        "is_gone": agent.forget_at < now,
        "hue": _STATUS_HUES.get(status, ""),
        "last_heard_at": iso(agent.last_heard_at),
    }
