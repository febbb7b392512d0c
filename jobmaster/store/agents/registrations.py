"""A hub's agents. While one is online, its name belongs to whoever has its secret."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.db import router
from django.db.models import Exists, OuterRef, QuerySet

from jobmaster.conf import get_settings
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Agent, AgentRequest
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import BATCH, atomic, lock_names, skipping_locked, table

WATCHED_FOR = timedelta(minutes=2)
# Polls come more often than heartbeats are due, and need not each be a write.
_WRITES_PER_HEARTBEAT = 3


class NameTaken(JobMasterError):
    """Another agent is online under this name."""


def database() -> str:
    return router.db_for_write(Agent)


def now() -> datetime:
    return clock.now(database())


def every() -> QuerySet[Agent]:
    return table(Agent, database())


def _heard(moment: datetime) -> dict[str, datetime]:
    hub = get_settings().hub
    online_until = moment + hub.heartbeat_interval * hub.offline_after_missed_heartbeats
    return {"last_heard_at": moment, "online_until": online_until, "forget_at": online_until + hub.forget_after}


def register(name: str, secret_hash: str, **about: Any) -> Agent:
    """May be repeated with the same secret."""
    with atomic(database()):
        lock_names(database(), [f"agent {name}", f"agent secret {secret_hash}"])
        agent = every().select_for_update(no_key=True).filter(name=name).first()
        moment = now()
        if every().filter(secret_hash=secret_hash).exclude(name=name).exists():
            raise NameTaken("This secret is registered under another name.")
        if agent and agent.secret_hash != secret_hash:
            if agent.status_at(moment) == Agent.Status.ONLINE:
                raise NameTaken(f"Another agent is online as {name!r}. Give each its own AGENT['NAME'].")
            _end_requests(agent, moment)
            about["report"] = None
        fields = about | _heard(moment) | {"secret_hash": secret_hash, "said_goodbye": False}
        if not every().filter(name=name).update(**fields):
            every().create(name=name, watched_until=moment, **fields)
        return every().get(name=name)


def identify(secret_hash: str) -> Agent | None:
    return every().filter(secret_hash=secret_hash, said_goodbye=False).defer("report").first()


def _while_registered(agent: Agent) -> QuerySet[Agent]:
    return every().filter(pk=agent.pk, secret_hash=agent.secret_hash, said_goodbye=False)


def hear(agent: Agent, moment: datetime) -> None:
    if moment - agent.last_heard_at >= get_settings().hub.heartbeat_interval / _WRITES_PER_HEARTBEAT:
        _while_registered(agent).update(**_heard(moment))


def keep_vitals(agent: Agent, vitals: Mapping[str, object]) -> None:
    _while_registered(agent).update(report=vitals)


def say_goodbye(agent: Agent) -> None:
    with atomic(database()):
        moment = now()
        times = {"last_heard_at": moment, "online_until": moment, "forget_at": moment + get_settings().hub.forget_after}
        if _while_registered(agent).update(said_goodbye=True, **times):
            _end_requests(agent, moment)


def _end_requests(agent: Agent, moment: datetime) -> None:
    """So that they do not pass to the next holder of the name."""
    unanswered = table(AgentRequest, database()).filter(agent=agent, answered_at__isnull=True, deadline__gt=moment)
    unanswered.update(deadline=moment, parameters="")


def watch(agent: Agent, moment: datetime) -> None:
    if agent.watched_until < moment + WATCHED_FOR / 2:
        every().filter(pk=agent.pk).update(watched_until=moment + WATCHED_FOR)


def tidy() -> bool:
    """Remove a batch of old requests and forgotten agents. Returns whether there may be more."""
    moment, more = now(), False
    requests = table(AgentRequest, database())
    # The arguments of an enqueue that timed out may be secret, and are of no more use.
    lapsed = requests.filter(answered_at__isnull=True, deadline__lt=moment).exclude(parameters="")
    if ids := list(lapsed.values_list("pk", flat=True)[:BATCH]):
        more = lapsed.filter(pk__in=ids).update(parameters="") == BATCH
    # The record of what was asked of an agent is kept for its full time, and its row with it.
    forgotten = every().filter(~Exists(requests.filter(agent=OuterRef("pk"), question="")), forget_at__lt=moment)
    for rows in (requests.filter(keep_until__lt=moment), forgotten):
        if rows.exists():
            with atomic(database()):
                ids = list(skipping_locked(rows).values_list("pk", flat=True)[:BATCH])
                rows.filter(pk__in=ids).delete()
            more |= len(ids) == BATCH
    return more
