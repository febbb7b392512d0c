"""From a job to the request that its task sees as `self.request`."""

import socket
from functools import cache
from typing import Any

from jobmaster.integrations.celery import readable
from jobmaster.integrations.celery.messages import Accepted, Message

Request = dict[str, Any]


@cache
def hostname() -> str:
    return f"jobmaster@{socket.gethostname()}"


def of_message(message: Message, accept: Accepted, stored: readable.Call) -> Request:
    """`stored` are the job's arguments."""
    args, kwargs, canvas = message.decode(accept)
    # Comparing what pickle has made could do anything.
    is_plain_copy = message.content_type == "application/json" and (args, kwargs) == stored
    if not (is_plain_copy or message.is_opaque):
        args, kwargs = readable.with_edits((args, kwargs), stored)
    return of_headers(message) | canvas | {"args": args, "kwargs": kwargs}


def of_headers(message: Message) -> Request:
    properties = message.properties
    return message.headers | {
        "args": [],
        "kwargs": {},
        "properties": properties,
        "reply_to": properties.get("reply_to"),
        "correlation_id": properties.get("correlation_id"),
        "delivery_info": {"redelivered": False} | message.delivery,
        "hostname": hostname(),
        "is_eager": False,
    }


def of_plain_job(job_id: str, name: str, lane: str, stored: readable.Call, metadata: dict[str, Any]) -> Request:
    """For a job with no message: a schedule's, or one enqueued by name. Its metadata may add to the request."""
    headers = {"lang": "py", "task": name, "id": job_id, "root_id": job_id, "retries": 0, "timelimit": [None, None]}
    delivery = {"exchange": "", "routing_key": lane, "priority": None}
    given = metadata.get("celery") or {}
    request = of_headers(Message(headers, {"correlation_id": job_id}, delivery, "", "", ""))
    return (given.get("headers") or {}) | request | given | {"args": stored[0], "kwargs": stored[1]}
