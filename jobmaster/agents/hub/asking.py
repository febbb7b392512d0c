"""How a hub asks, under its own rules. Nothing here waits: the caller looks again for the answer."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any, Generic

from django.utils.translation import gettext as _

from jobmaster.agents.protocol import operations
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.agents.protocol.operations import Answer, Given, Read
from jobmaster.agents.protocol.wire import encode
from jobmaster.conf import get_settings
from jobmaster.exceptions import CannotDecrypt
from jobmaster.models import Agent, AgentRequest
from jobmaster.store.agents import registrations, requests
from jobmaster.values import bounds, cipher
from jobmaster.values.text import one_line, storable

Outcome = AgentRequest.Outcome

FRESH_FOR = timedelta(seconds=2)
# How an agent refuses an operation or a parameter that is newer than it is.
_UNKNOWN_TO_IT = ("This agent has no operation", "may only have the keys")


@dataclass(frozen=True)
class Reading(Generic[Answer]):
    """The latest word on a question. It may be old while a newer one is pending."""

    data: Answer | None
    as_of: datetime | None
    is_pending: bool
    problem: str


def allows(job_name: str) -> bool:
    hub = get_settings().hub
    return not hub.read_only and (hub.is_job_type_allowed is None or bool(hub.is_job_type_allowed(job_name)))


def change(
    agent: Agent, operation: str, given: Mapping[str, object], requested_by: str, shown_as: str = ""
) -> AgentRequest:
    """`shown_as` is the name by which the operator knows a schedule."""
    parameters: operations.NewJob | operations.NewSignal | operations.Target = _checked(
        operations.CHANGES[operation], given
    )
    if get_settings().hub.read_only:
        raise Refusal(HTTPStatus.FORBIDDEN, _("The hub is READ_ONLY."))
    if not allows(name := parameters["job_name"]):
        raise Refusal(HTTPStatus.FORBIDDEN, _("The hub's IS_JOB_TYPE_ALLOWED does not allow %(job)s.") % {"job": name})
    if agent.status != Agent.Status.ONLINE:
        raise Refusal(HTTPStatus.CONFLICT, _("%(name)s is not online.") % vars(agent))
    subject = {"enqueue": name, "retry": "job", "cancel": "job", "signal": "job"}.get(operation, "schedule")
    target = f" {parameters['id']} ({name})" if "id" in parameters else ""
    if subject == "schedule" and shown_as:
        target = f" {storable(one_line(shown_as), bounds.NAME_LENGTH)} ({name})"
    return _ask(agent, operation, parameters, requested_by, description=f"{operation.capitalize()} {subject}{target}")


def read(
    agent: Agent,
    operation: Read[Any, Answer],
    given: Mapping[str, object],
    requested_by: str,
    *,
    payloads: bool = False,
) -> Reading[Answer]:
    """Ask, unless the same question is pending or has just been answered."""
    parameters = _checked(operation.given, given)
    # A new holder of the name is another installation, maybe, and is not shown the old one's answers.
    question = hashlib.sha256(encode([agent.secret_hash, operation.name, parameters, payloads]).encode()).hexdigest()
    now = registrations.now()
    recent = list(requests.latest(agent, question)[:2])
    if agent.status_at(now) == Agent.Status.ONLINE and not (recent and _will_do(agent, recent[0], now)):
        recent.insert(0, _ask(agent, operation.name, parameters, requested_by, question=question, payloads=payloads))
    is_pending = bool(recent) and recent[0].outcome_at(now) == Outcome.PENDING
    last = next((one for one in recent if one.outcome_at(now) != Outcome.PENDING), None)
    if last is None:
        return Reading(None, None, is_pending, "")
    if last.outcome_at(now) == Outcome.DONE:
        return Reading(json.loads(last.answer), last.answered_at, is_pending, "")
    if is_too_new(last):
        return Reading(None, None, is_pending, _("This agent's version does not have this page or filter. Upgrade it."))
    problem = (
        _("Refused (%(code)s): %(reason)s") % vars(last) if last.code else _("Timed out: the agent did not answer.")
    )
    return Reading(None, None, is_pending, problem)


def is_too_new(asked: AgentRequest) -> bool:
    return asked.code == HTTPStatus.BAD_REQUEST and asked.reason.startswith(_UNKNOWN_TO_IT)


def _will_do(agent: Agent, asked: AgentRequest, now: datetime) -> bool:
    if asked.outcome_at(now) == Outcome.PENDING:
        return True
    changed_at = requests.latest(agent, "").values_list("answered_at", flat=True).first()
    is_overtaken = changed_at is not None and changed_at > asked.created_at
    return not is_overtaken and now - (asked.answered_at or asked.deadline) < FRESH_FOR


def _checked(kind: type[Given], given: Mapping[str, object]) -> Given:
    """Blank ones are left out."""
    checked = operations.parameters(kind, {key: value for key, value in given.items() if value not in (None, "")})
    limit = get_settings().hub.max_message_bytes
    if (size := len(encode(checked).encode())) > limit:
        reason = f"The request takes {size} bytes, and the hub's MAX_MESSAGE_BYTES is {limit}."
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
    return checked


def _ask(agent: Agent, operation: str, parameters: object, requested_by: str, **fields: object) -> AgentRequest:
    who = one_line(requested_by).strip()[:255] or "somebody"
    text = encode(parameters)
    # Only the agent knows for sure which arguments are secret.
    stored = cipher.encrypt(text) if operation in ("enqueue", "signal") and cipher.is_installed() else text
    return requests.add(agent, operation=operation, parameters=stored, requested_by=who, **fields)


def parameters_of(request: AgentRequest) -> Any:
    """None if this process lacks the key. The agent asks again, and may reach one that has it."""
    try:
        is_encrypted = cipher.TOKEN.fullmatch(request.parameters)
        return json.loads(cipher.decrypt(request.parameters) if is_encrypted else request.parameters)
    except CannotDecrypt:
        return None
