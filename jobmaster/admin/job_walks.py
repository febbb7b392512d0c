"""An action on any number of jobs: count them, ask, and then go through exactly those that were counted.

Counting and acting each take a few seconds at a time. Where a request runs out of time, its page posts the rest.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import ngettext_lazy

from jobmaster.admin.job_actions import PURGE, Action, effect_of_purge
from jobmaster.admin.job_filters import JobFilterForm
from jobmaster.admin.questions import Question
from jobmaster.models import Job
from jobmaster.queries import effects, selection, wording
from jobmaster.store.cluster import counted_jobs
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import table
from jobmaster.store.upkeep import purge_jobs
from jobmaster.values.ids import new_id

STEP_SECONDS = 3.0
MOST_COUNTED = 1_000_000
WILL_BE_KEPT = ngettext_lazy(
    "%(count)s more job is kept, because something depends on it or refers to it.",
    "%(count)s more jobs are kept, because something depends on them or refers to them.",
    "number",
)
_LEFT_OUT = ngettext_lazy(
    "%(count)s of those ticked is passed over.", "%(count)s of those ticked are passed over.", "number"
)

# How far a count has come, as JSON.
Facts = dict[str, Any]


@dataclass(frozen=True)
class Walk:
    action: Action
    cluster: ClusterConfig
    # Either the jobs that were ticked, or valid filters.
    ticked: list[UUID]
    filters: JobFilterForm | None = None

    def terms(self, query: str) -> object:
        archive = self.cluster.archive_to if self.action is PURGE else None
        return self.action.name, self.cluster.name, archive, self.ticked, query if self.filters else None

    def selected(self) -> QuerySet[Job]:
        """What a counted job must still be among. A period such as "the last hour" has moved on, and is left out."""
        if self.filters:
            return selection.select(self.cluster, replace(self.filters.wanted(), since=None, until=None))
        return table(Job, self.cluster.database).filter(cluster=self.cluster.name)

    def _found(self, cursor: str | None, now: datetime) -> Iterator[tuple[list[UUID], str | None]]:
        worthy = self.action.worth_counting(now)
        if not self.filters:
            pages = (among(self.selected(), page).filter(unindexed(worthy)) for page in batches(self.ticked))
            yield [pk for page in pages for pk in page.values_list("pk", flat=True)], None
            return
        while True:
            ids, cursor = selection.step(self.cluster, self.filters.wanted(), cursor, worthy)
            yield ids, cursor

    def count(self, so_far: Facts | None) -> Facts:
        """It has come to its end when there is no cursor."""
        now, deadline = clock.now(self.cluster.database), time.monotonic() + STEP_SECONDS
        facts: Facts = dict(so_far) if so_far else {"id": str(new_id()), "total": 0, "kept": 0, "cursor": None}
        found: list[UUID] = []
        for ids, cursor in self._found(facts["cursor"], now):
            facts["cursor"] = cursor
            kept = purge_jobs.kept(self.cluster, ids) if self.action is PURGE else set()
            found += [pk for pk in ids if pk not in kept]
            facts["total"] += len(ids) - len(kept)
            facts["kept"] += len(kept)
            if not facts["cursor"] or facts["total"] >= MOST_COUNTED:
                closed, total = counted_jobs.close(UUID(facts["id"]), found)
                at = clock.now(self.cluster.database).isoformat()
                is_capped = bool(facts["cursor"])
                return facts | {"id": str(closed), "total": total, "at": at, "cursor": None, "is_capped": is_capped}
            if time.monotonic() > deadline:
                break
        counted_jobs.add(UUID(facts["id"]), found)
        return facts

    def question(self, facts: Facts, terms: object) -> Question:
        action, total = self.action, facts["total"]
        lines = [_("Selected: %(filters)s.") % {"filters": self.filters.words() or _("all")}] if self.filters else []
        lines += [effect_of_purge(self.cluster) if action is PURGE else action.effect] * bool(total)
        if facts["kept"]:
            lines.append(wording.counted(WILL_BE_KEPT, facts["kept"]))
        if (left_out := len(self.ticked) - total - facts["kept"]) > 0:
            lines.append(f"{wording.counted(_LEFT_OUT, left_out)} {action.rule}")
        elif self.filters:
            lines.append(action.rule)
        if facts["is_capped"]:
            lines.append(_("More jobs match than one action takes. Repeat it for the rest."))
        if not total:
            return Question(_("It applies to none of these jobs."), lines, "", terms)
        text = wording.counted(action.question, total, cluster=self.cluster.name)
        return Question(text, lines, action.yes, terms, facts, action.is_dangerous)

    def steps(self, facts: Facts) -> Iterator[dict[UUID, str]]:
        """Act on a batch at a time, for as long as this request may. Yields the outcomes of each."""
        count_id, at = UUID(facts["id"]), datetime.fromisoformat(facts["at"])
        deadline, selected = time.monotonic() + STEP_SECONDS, self.selected()
        while batch := counted_jobs.take_next(count_id):
            outcomes = self.action.apply(self.cluster, selected, batch[1], at)
            counted_jobs.note(count_id, batch[0], Counter(outcomes.values()))
            yield outcomes
            if time.monotonic() > deadline:
                return


def changed(outcomes: dict[UUID, str]) -> list[UUID]:
    return [pk for pk, outcome in outcomes.items() if outcome in effects.CHANGES]
