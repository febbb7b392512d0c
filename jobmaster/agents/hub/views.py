"""The hub's URLs, which agents call. Each view answers at once, and all that it knows is in the database."""

import hashlib
import logging
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from http import HTTPStatus
from typing import Any
from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.debug import sensitive_variables

from jobmaster.agents.hub import asking
from jobmaster.agents.protocol import answers, messages, operations
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.agents.protocol.sharing import shared
from jobmaster.agents.protocol.wire import InvalidMessage, checked, decode, encode
from jobmaster.conf import get_settings
from jobmaster.models import Agent
from jobmaster.monitoring.views import bears, outside_transactions
from jobmaster.store.agents import registrations, requests
from jobmaster.values.text import storable

logger = logging.getLogger("jobmaster")

WATCHED_PACE = timedelta(milliseconds=200)
IDLE_PACE = timedelta(seconds=2)
_REASON_LENGTH = 1000


def _endpoint(handle: Callable[[HttpRequest], object]) -> Callable[[HttpRequest], HttpResponse]:
    @sensitive_variables()
    @wraps(handle)
    def view(request: HttpRequest) -> HttpResponse:
        if not get_settings().hub.enabled:
            raise Http404("JOBMASTER['HUB']['ENABLED'] is false.")
        try:
            _admit(request)
            return _response(HTTPStatus.OK, handle(request))
        except InvalidMessage as error:
            return _response(HTTPStatus.BAD_REQUEST, {"error": f"The message cannot be read: {error}."})
        except Refusal as refusal:
            return _response(refusal.code, {"error": str(refusal)})

    # What `login_not_required` does, without importing django.contrib.auth.
    view.login_required = False  # type: ignore[attr-defined]
    return outside_transactions(csrf_exempt(view))


def _response(code: int, message: object) -> HttpResponse:
    headers = {messages.VERSION_HEADER: messages.VERSION, "Cache-Control": "no-store"}
    if code == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    if code == HTTPStatus.METHOD_NOT_ALLOWED:
        headers["Allow"] = "POST"
    return HttpResponse(encode(message), "application/json", status=code, charset="utf-8", headers=headers)


def _admit(request: HttpRequest) -> None:
    if request.method != "POST":
        raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "Only POST is allowed.")
    if not _passes_tokens(request):
        raise Refusal(HTTPStatus.UNAUTHORIZED, "The token is missing, or is not one of the hub's TOKENS.")
    policy = get_settings().hub.authorization_policy
    # Only True: the coroutine of an async policy, or a response that says no, would be truthy.
    if policy and policy(request) is not True:
        raise Refusal(HTTPStatus.FORBIDDEN, "The hub's AUTHORIZATION_POLICY does not let this agent in.")
    if (version := request.headers.get(messages.VERSION_HEADER, "none")) != messages.VERSION:
        reason = f"The hub speaks protocol version {messages.VERSION}, and the agent {version!r:.20}."
        logger.warning("Refused an agent. %s", reason)
        raise Refusal(HTTPStatus.BAD_REQUEST, f"{reason} Upgrade the older one.")


def _passes_tokens(request: HttpRequest) -> bool:
    tokens = get_settings().hub.tokens
    return not (tokens.primary or tokens.secondary) or bears(request, tokens.primary, tokens.secondary)


def _secret_hash(request: HttpRequest) -> str:
    """A plain hash will do, since the secret is long and random."""
    secret = request.headers.get(messages.SECRET_HEADER, "")
    if len(secret) < messages.SHORTEST_SECRET:
        raise InvalidMessage(f"{messages.SECRET_HEADER} must have at least {messages.SHORTEST_SECRET} characters")
    return hashlib.sha256(secret.encode()).hexdigest()


def _caller(request: HttpRequest) -> Agent:
    if agent := registrations.identify(_secret_hash(request)):
        return agent
    raise Refusal(HTTPStatus.GONE, "The hub does not know this agent. Register.")


def _message(request: HttpRequest) -> Any:
    """From the stream, because `request.body` is capped by DATA_UPLOAD_MAX_MEMORY_SIZE."""
    limit = get_settings().hub.max_message_bytes
    if len(body := request.read(limit + 1)) > limit:
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The hub's MAX_MESSAGE_BYTES is {limit}.")
    return decode(body)


def _terms() -> messages.Terms:
    hub = get_settings().hub
    return {"heartbeat_seconds": hub.heartbeat_interval.total_seconds(), "max_message_bytes": hub.max_message_bytes}


@_endpoint
def register(request: HttpRequest) -> messages.Terms:
    try:
        agent = registrations.register(
            secret_hash=_secret_hash(request), **checked(messages.Registration, _message(request))
        )
    except registrations.NameTaken as error:
        raise Refusal(HTTPStatus.CONFLICT, str(error)) from None
    logger.info("The agent %s has registered.", agent.name)
    return _terms()


@_endpoint
def poll(request: HttpRequest) -> messages.Work:
    agent, hub = _caller(request), get_settings().hub
    holding = [UUID(pk) for pk in checked(messages.Poll, _message(request))["holding"]]
    now = registrations.now()
    registrations.hear(agent, now)
    taken = requests.take(agent, now, holding, messages.MOST_HELD - len(holding), hub.max_message_bytes)
    pace = WATCHED_PACE if taken or holding or now < agent.watched_until else IDLE_PACE
    return {
        **_terms(),
        "poll_seconds": min(pace, hub.heartbeat_interval / 3, hub.operation_timeout / 3).total_seconds(),
        "requests": [
            {
                "id": str(one.pk),
                "operation": one.operation,
                "parameters": parameters,
                "payloads": one.payloads,
                "requested_by": one.requested_by,
                "seconds_left": (one.deadline - now).total_seconds(),
            }
            for one in taken
            if (parameters := asking.parameters_of(one)) is not None
        ],
    }


@_endpoint
def reply(request: HttpRequest) -> operations.Nothing:
    agent = _caller(request)
    message = checked(messages.Reply, _message(request))
    asked = requests.of(agent).filter(pk=message["id"], taken_at__isnull=False).defer("parameters").first()
    if not asked:
        raise Refusal(HTTPStatus.NOT_FOUND, "This agent was given no such request.")
    code, answer, reason = message["code"], "", storable(message.get("reason") or "", _REASON_LENGTH)
    if code == HTTPStatus.OK:
        try:
            kind = answers.Changed if asked.is_change else operations.READS[asked.operation].answer
            answer = encode(shared(kind, message.get("answer"), payloads=asked.payloads))
        except InvalidMessage as error:
            code, reason = HTTPStatus.BAD_GATEWAY, f"The agent's answer cannot be read: {error}."
    requests.settle(agent, asked, code, answer, reason)
    return {}


@_endpoint
def vitals(request: HttpRequest) -> operations.Nothing:
    registrations.keep_vitals(_caller(request), shared(answers.Vitals, _message(request)))
    # A hub need not run a coordinator.
    registrations.tidy()
    return {}


@_endpoint
def goodbye(request: HttpRequest) -> operations.Nothing:
    registrations.say_goodbye(_caller(request))
    return {}


_VIEWS = {"register": register, "poll": poll, "reply": reply, "report": vitals, "goodbye": goodbye}
urlpatterns = [path(name, view, name=f"agent_{name}") for name, view in _VIEWS.items()]
