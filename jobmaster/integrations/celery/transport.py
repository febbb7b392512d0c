"""The broker `jobmaster://`. It only publishes, on the caller's thread, and so in the caller's transaction."""

from collections import deque
from functools import partial
from queue import Empty
from typing import Any
from uuid import uuid4

from amqp.protocol import queue_declare_ok_t
from kombu import serialization
from kombu.transport import virtual
from kombu.utils import json

from jobmaster.api.frames import hiding_arguments
from jobmaster.exceptions import InvalidOption
from jobmaster.integrations.celery import celery_internals, control, discovery
from jobmaster.integrations.celery.blocking import off_the_loop
from jobmaster.integrations.celery.messages import Message
from jobmaster.integrations.celery.publishing import publish
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table

# To commands of remote control, by the name of the queue. Celery may read them on another connection than it asked on.
_replies: dict[str, deque[dict[str, Any]]] = {}
_MOST_COUNTED = 1_000_000


def _is_kept(name: str, value: object) -> bool:
    """Any unknown option of a call arrives as a property, and RabbitMQ's client ignores what it cannot send."""
    if name == "jobmaster" or value is None or isinstance(value, str | int):
        return True
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return name != "delivery_info"


class Channel(celery_internals.Channel):
    @hiding_arguments
    def basic_publish(self, message: dict[str, Any], exchange: str, routing_key: str, **kwargs: Any) -> None:
        headers = message["headers"]
        if "task" in headers and "id" in headers:
            properties = {name: value for name, value in message["properties"].items() if _is_kept(name, value)}
            delivery = {"exchange": exchange, "routing_key": routing_key, "priority": properties["priority"]}
            content = message["content-type"], message["content-encoding"], message["body"]
            for queue in self._queues(exchange, routing_key):
                publish(Message(headers, dict(properties), delivery, *content), queue)
        elif exchange.endswith(".pidbox"):
            self._command(message)
        elif all(exchange != app.conf.event_exchange for app in discovery.celery_apps()):
            raise InvalidOption("The broker jobmaster:// takes only Celery's tasks, and only with task_protocol = 2.")

    def _queues(self, exchange: str, routing_key: str) -> list[str]:
        if not exchange:
            return [routing_key]
        # With a broker it is the workers that have declared them.
        for queue in (queue for app in discovery.celery_apps() for queue in app.amqp.queues.values()):
            if exchange in (getattr(one.exchange, "name", None) for one in (queue, *queue.bindings)):
                queue.bind(self).declare()
        if self.typeof(exchange).type == "fanout":
            raise InvalidOption(f"jobmaster runs each task once, and cannot broadcast to the exchange {exchange!r}.")
        if not (queues := self.queues_bound_to(exchange, routing_key)):
            raise InvalidOption(f"No queue in task_queues is bound to {exchange!r} by the key {routing_key!r}.")
        return queues

    def _command(self, message: dict[str, Any]) -> None:
        # It was made in this process, a moment ago.
        kind = message["content-type"]
        command = serialization.loads(message["body"], kind, message["content-encoding"], accept=[kind])
        replies = off_the_loop(partial(control.obey, command["method"], command["arguments"], command["destination"]))
        if reply_to := command.get("reply_to"):
            _replies["{routing_key}.{exchange}".format(**reply_to)] = deque(
                {
                    "body": json.dumps(reply),
                    "content-type": "application/json",
                    "content-encoding": "utf-8",
                    "headers": {"ticket": command["ticket"]},
                    "properties": {"delivery_tag": str(uuid4()), "delivery_info": {}},
                }
                for reply in replies
            )

    def take(self, queue: str) -> dict[str, Any]:
        if not _replies.get(queue):
            raise Empty
        return _replies[queue].popleft()

    def after_reply_message_received(self, queue: str) -> None:
        _replies.pop(queue, None)

    def basic_consume(self, queue: str, *args: Any, **kwargs: Any) -> None:
        if queue not in _replies:
            raise NotImplementedError("Nothing can consume from jobmaster://. Run: manage.py jobmaster_worker")
        super().basic_consume(queue, *args, **kwargs)

    def queue_purge(self, queue: str, **kwargs: Any) -> None:
        raise NotImplementedError("jobmaster:// cannot be purged. Cancel the jobs, in the admin or with cancel().")

    def queue_declare(self, queue: str | None = None, passive: bool = False, **kwargs: Any) -> Any:
        """A passive declaration is how projects ask for a queue's length."""
        if not passive:
            return super().queue_declare(queue, **kwargs)

        def length() -> int:
            cluster = clusters.get(None)
            jobs = table(Job, cluster.database).filter(cluster=cluster.name, lane=queue, status=Job.Status.QUEUED)
            return jobs.values("status")[:_MOST_COUNTED].count()

        return queue_declare_ok_t(queue, off_the_loop(length), 0)


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    driver_type = driver_name = "jobmaster"
    # kombu's have a host, and it would warn that the URL has none.
    default_connection_params: dict[str, Any] = {}

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        """Every reply is there before anybody waits for it."""
        super().drain_events(connection, timeout=0)
