"""What a hub asks of its agents. A request is handed out until it is answered or its time is up, and never after."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from jobmaster.conf import get_settings
from jobmaster.models import Agent, AgentRequest
from jobmaster.store.agents import registrations
from jobmaster.store.db.transactions import atomic, table

READS_ARE_KEPT = timedelta(minutes=5)
CHANGES_ARE_KEPT = timedelta(days=7)


def of(agent: Agent) -> QuerySet[AgentRequest]:
    return table(AgentRequest, registrations.database()).filter(agent=agent)


def latest(agent: Agent, question: str) -> QuerySet[AgentRequest]:
    """Newest first. The blank question gives the changes."""
    return of(agent).filter(question=question).defer("parameters").order_by("-created_at")


def add(agent: Agent, **fields: Any) -> AgentRequest:
    now = registrations.now()
    request = AgentRequest(agent=agent, created_at=now, deadline=now + get_settings().hub.operation_timeout, **fields)
    request.keep_until = request.deadline + (CHANGES_ARE_KEPT if request.is_change else READS_ARE_KEPT)
    request.save(using=registrations.database(), force_insert=True)
    return request


def take(agent: Agent, now: datetime, held: Collection[UUID], most: int, most_bytes: int) -> list[AgentRequest]:
    """The oldest open requests that it does not hold. One that it has lost, or whose reply was lost, comes again."""
    unanswered = of(agent).filter(answered_at__isnull=True, deadline__gt=now)
    ids: list[UUID] = []
    for pk, parameters in unanswered.exclude(pk__in=held).order_by("deadline").values_list("pk", "parameters")[:most]:
        most_bytes -= len(parameters.encode())
        if ids and most_bytes < 0:
            break
        ids.append(pk)
    if not ids:
        return []
    with atomic(registrations.database()):
        # Read again under lock: a goodbye may just have ended them, and then they must stay "timed out".
        rows = of(agent).filter(pk__in=ids, deadline__gt=registrations.now()).exclude(parameters="")
        taken = list(rows.order_by("deadline").select_for_update(no_key=True))
        of(agent).filter(pk__in=[request.pk for request in taken], taken_at__isnull=True).update(taken_at=now)
    return taken


def settle(agent: Agent, request: AgentRequest, code: int, answer: str, reason: str) -> None:
    """The first reply counts. A late one counts too: it turns "outcome unknown" into what happened."""
    unanswered = of(agent).filter(pk=request.pk, answered_at__isnull=True)
    is_first = unanswered.update(
        answered_at=registrations.now(), code=code, answer=answer, reason=reason, parameters=""
    )
    if is_first and not request.is_change:
        of(agent).filter(question=request.question, created_at__lt=request.created_at).delete()
