"""On a hub: asking an agent to change the jobs or schedules that were ticked, and telling what came of each change."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import BadRequest
from django.http import HttpRequest
from django.utils.translation import gettext as _

from jobmaster.admin import questions
from jobmaster.admin.job_actions import ACTIONS
from jobmaster.admin.questions import Question
from jobmaster.admin.schedule_operating import before_triggering
from jobmaster.agents.hub import asking
from jobmaster.agents.hub.asking import Outcome
from jobmaster.models import Agent, AgentRequest
from jobmaster.queries import effects, schedule_effects, wording
from jobmaster.queries.reading import iso
from jobmaster.store.agents import requests

MOST_TICKED = 100
SUBJECTS = {"retry": "job", "cancel": "job", "pause": "schedule", "resume": "schedule", "trigger": "schedule"}
# A change stays at the top of the agent's pages for this long after it has ended.
_NEWS_FOR = timedelta(seconds=30)
_MOST_NEWS = 5
_HUES = {Outcome.PENDING: "running", Outcome.DONE: "ok", Outcome.REFUSED: "failed"}


@dataclass(frozen=True)
class Target:
    id: str
    job_type: str
    name: str


def described(rows: Iterable[Mapping[str, Any]]) -> str:
    """For one hidden field. With one for each row, Django would refuse the form of a long list."""
    return json.dumps({row["id"]: [row["job_type"], row["name"]] for row in rows})


def targets(request: HttpRequest, action: str) -> list[Target]:
    try:
        known = json.loads(request.POST.get("described", "{}"))
        return [Target(pk, *map(str, known[pk])) for pk in questions.ticked(request, SUBJECTS[action])]
    except (ValueError, TypeError, LookupError, RecursionError):
        raise BadRequest("This is no action on an agent.") from None


def question(agent: Agent, action: str, ticked: list[Target]) -> Question:
    if action == "trigger":
        return before_triggering([one.name for one in ticked], (action, ticked))
    known = ACTIONS[action]
    text = wording.counted(known.question, len(ticked), cluster=agent.name)
    return Question(text, [known.effect, known.rule], known.yes, (action, ticked))


def recent(agent: Agent, now: datetime) -> list[AgentRequest]:
    latest = requests.latest(agent, "")[: 2 * MOST_TICKED]
    return [one for one in latest if now - (one.answered_at or one.deadline) < _NEWS_FOR]


def news(changes: list[AgentRequest], now: datetime) -> dict[str, Any]:
    """What has not gone as asked comes first, so that no number of successes can hide it."""
    rows = [row(one, now) for one in changes]
    done, pending = (sum(one["hue"] == _HUES[outcome] for one in rows) for outcome in (Outcome.DONE, Outcome.PENDING))
    counts = {"done": done, "pending": pending, "others": len(rows) - done - pending}
    summary = _("In all: %(done)d done, %(pending)d pending, %(others)d not as asked.") % counts
    rows.sort(key=lambda one: one["hue"] in (_HUES[Outcome.DONE], _HUES[Outcome.PENDING]))
    return {"news": rows[:_MOST_NEWS], "news_in_all": summary if len(rows) > _MOST_NEWS else ""}


def row(asked: AgentRequest, now: datetime) -> dict[str, object]:
    outcome, answer = asked.outcome_at(now), json.loads(asked.answer or "{}")
    too_new = _("This agent's version does not have this action, or one of its options. Upgrade it.")
    caveat = _caveat(answer.get("effect", ""))
    return {
        "description": asked.description,
        "requested_by": asked.requested_by,
        "created_at": iso(asked.created_at),
        "outcome": outcome.label,
        "hue": "degraded" if caveat else _HUES.get(outcome, "degraded"),
        "reason": too_new if asking.is_too_new(asked) else asked.reason,
        "caveat": caveat,
        "is_in_doubt": outcome == Outcome.UNKNOWN,
        "job": answer.get("job"),
    }


def _caveat(effect: str) -> str:
    """Blank for what went as asked, and for a word that only a newer agent knows."""
    if effect in effects.AS_ASKED or effect in schedule_effects.AS_ASKED:
        return ""
    if sentence := schedule_effects.SENTENCES.get(effect):
        return str(sentence % {"names": _("the schedule")})
    return effects.in_words({effect: 1})
