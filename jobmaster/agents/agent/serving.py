"""At an agent: from a request to its reply, whatever goes wrong."""

import logging
from http import HTTPStatus

from django.utils import translation

from jobmaster.agents.agent import changes, reads
from jobmaster.agents.agent.changes import Request
from jobmaster.agents.protocol import messages, operations
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.agents.protocol.sharing import shared
from jobmaster.agents.protocol.wire import InvalidMessage
from jobmaster.conf import get_settings
from jobmaster.exceptions import JobMasterError, UnknownCluster, UnknownJob
from jobmaster.process.connections import DATABASE_ERRORS, ThreadConnections
from jobmaster.values.text import one_line, storable

logger = logging.getLogger("jobmaster")

# Short enough for the smallest MAX_MESSAGE_BYTES.
_REASON_BYTES = 400


def serve(request: Request, connections: ThreadConnections) -> messages.Reply | None:
    """None if it is unknown whether a change has committed. The hub then sends it again, and its id tells."""
    try:
        with connections.guard():
            return reply_to(request)
    except DATABASE_ERRORS:
        if request.operation in operations.CHANGES:
            return None
        return refusal(request, HTTPStatus.SERVICE_UNAVAILABLE, "The agent cannot read its database.")
    except Exception as error:
        # The guard has logged it. Its text may quote anything, and stays here.
        reason = f"The agent met a {type(error).__name__}; its log has more."
        return refusal(request, HTTPStatus.INTERNAL_SERVER_ERROR, reason)


def reply_to(request: Request) -> messages.Reply:
    try:
        # The protocol is in English, whatever this installation's language.
        with translation.override("en"):
            return {"id": request.id, "code": HTTPStatus.OK, "answer": _answer(request)}
    except JobMasterError as error:
        if request.operation not in operations.READS:
            cause = one_line(str(error))
            logger.warning("Refused %s, asked for by %s at the hub: %s", request.operation, request.requested_by, cause)
        return refusal(request, _code_for(error), str(error))


def refusal(request: Request, code: int, reason: str) -> messages.Reply:
    short = storable(one_line(reason), _REASON_BYTES).encode()[:_REASON_BYTES].decode(errors="ignore")
    return {"id": request.id, "code": code, "reason": short}


def _answer(request: Request) -> object:
    if request.operation in operations.CHANGES:
        return changes.apply(request)
    if not (read := operations.READS.get(request.operation)):
        raise Refusal(HTTPStatus.BAD_REQUEST, f"This agent has no operation {request.operation}.")
    request.require_time()
    payloads = request.payloads and get_settings().agent.share_payloads
    found = reads.READERS[read.name](operations.parameters(read.given, request.parameters), payloads)
    return shared(read.answer, found, payloads=payloads)


def _code_for(error: JobMasterError) -> int:
    if isinstance(error, Refusal):
        return error.code
    if isinstance(error, UnknownJob | UnknownCluster):
        return HTTPStatus.NOT_FOUND
    return HTTPStatus.BAD_REQUEST if isinstance(error, InvalidMessage) else HTTPStatus.CONFLICT
