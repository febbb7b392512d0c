"""The actions on jobs: what each applies to, how it is asked about, and what it does to one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

from jobmaster.models import Job
from jobmaster.queries import effects
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import operations
from jobmaster.store.upkeep import purge_jobs


@dataclass(frozen=True)
class Action:
    name: str
    label: Any
    permission: str
    # None for a purge.
    operation: operations.Operation | None
    rule: Any
    question: Any
    effect: Any
    yes: Any
    # For a job's history.
    done: Any
    # Then it asks even about one job.
    is_dangerous: bool = False
    # True of a job that has not had another attempt since that moment.
    as_it_was: Callable[[datetime], Q] = lambda moment: Q()

    @property
    def applies_to(self) -> Q:
        return self.operation.applies_to if self.operation else Q(finished_at__isnull=False)

    def worth_counting(self, now: datetime) -> Q:
        return self.applies_to & Q(run_after__gt=now) if self.name == "run_now" else self.applies_to

    def apply(self, cluster: ClusterConfig, selected: QuerySet[Job], ids: list[UUID], at: datetime) -> dict[UUID, str]:
        """To those of `ids` that are still `selected`, and as they were `at` the count. Returns each one's outcome."""
        rows = among(table(Job, cluster.database), ids)
        here = rows.filter(unindexed(Q(cluster=cluster.name))).values_list("pk", "status")
        outcomes = dict.fromkeys(ids, "gone") | {pk: effects.unfit(status) for pk, status in here}
        fitting = rows.filter(unindexed(self.applies_to & Q(cluster=cluster.name)))
        outcomes |= dict.fromkeys(fitting.values_list("pk", flat=True), "changed")
        if self.name == "run_now":
            due = Q(run_after__lte=clock.now(cluster.database))
            outcomes |= dict.fromkeys(fitting.filter(due).values_list("pk", flat=True), "due_already")
        selected = among(selected, [pk for pk in ids if outcomes[pk] == "changed"]).filter(self.as_it_was(at))
        statuses = dict(selected.values_list("pk", "status"))
        if self.operation:
            effect = RETRY.name if self is RESTART else self.name
            return outcomes | effects.of(effect, cluster, self.operation.apply_to_batch(cluster, selected, statuses))
        gone = purge_jobs.purge_ids(cluster, list(statuses), at)
        removed = "archived" if cluster.archive_to else "deleted"
        return outcomes | dict.fromkeys(statuses, "kept") | dict.fromkeys(gone, removed)


def _finished_by(moment: datetime) -> Q:
    return Q(unindexed(Q(finished_at__lte=moment)))


RETRY = Action(
    "retry",
    _("Retry"),
    "retry_job",
    operations.RETRY,
    _("Only a failed, cancelled or skipped job can be retried, and not a record of missed instants."),
    ngettext_lazy("Retry %(count)s job in %(cluster)s?", "Retry %(count)s jobs in %(cluster)s?", "number"),
    _("Each is queued to run again now, with its retries renewed."),
    _("Yes, retry"),
    _("Retried."),
    as_it_was=_finished_by,
)
RESTART = Action(
    "restart",
    _("Start again"),
    "operate_job",
    operations.RESTART,
    RETRY.rule,
    ngettext_lazy("Start %(count)s job in %(cluster)s again?", "Start %(count)s jobs in %(cluster)s again?", "number"),
    _("Its stored steps and signals are dropped, so whatever those steps did is done a second time."),
    _("Yes, start again"),
    _("Retried from the start."),
    is_dangerous=True,
    as_it_was=_finished_by,
)
RUN_NOW = Action(
    "run_now",
    _("Run now"),
    "operate_job",
    operations.RUN_NOW,
    _("Only a held or queued job that is not due yet can be run now."),
    ngettext_lazy("Run %(count)s job in %(cluster)s now?", "Run %(count)s jobs in %(cluster)s now?", "number"),
    _("Each becomes due now. Its limits still hold, and so does a pause of its lane."),
    _("Yes, run now"),
    _("Brought forward."),
)
CANCEL = Action(
    "cancel",
    _("Cancel"),
    "operate_job",
    operations.CANCEL,
    _("Only an unfinished job can be cancelled."),
    ngettext_lazy("Cancel %(count)s job in %(cluster)s?", "Cancel %(count)s jobs in %(cluster)s?", "number"),
    _("One that waits ends at once, and one that runs is asked to stop. Jobs that need them are cancelled too."),
    _("Yes, cancel"),
    _("Cancelled."),
)
RELEASE = Action(
    "release",
    _("Release"),
    "operate_job",
    operations.RELEASE,
    _("Only a claimed or running job can be released."),
    ngettext_lazy("Release %(count)s job in %(cluster)s?", "Release %(count)s jobs in %(cluster)s?", "number"),
    _("Release a job only if you know that its worker is dead. Otherwise it may run twice at once."),
    _("Yes, release"),
    _("Released."),
    is_dangerous=True,
    as_it_was=lambda moment: Q(started_at__isnull=True) | Q(started_at__lte=moment),
)
PURGE = Action(
    "purge",
    _("Purge"),
    "purge_job",
    None,
    _("Only a finished job can be purged."),
    ngettext_lazy("Purge %(count)s job in %(cluster)s?", "Purge %(count)s jobs in %(cluster)s?", "number"),
    "",
    _("Yes, purge"),
    _("Purged."),
    is_dangerous=True,
    as_it_was=_finished_by,
)
ACTIONS = {action.name: action for action in (RETRY, RESTART, RUN_NOW, CANCEL, RELEASE, PURGE)}


def effect_of_purge(cluster: ClusterConfig) -> str:
    if cluster.archive_to:
        moved = _("They will be moved to the archive %(archive)s, with their failures and logs.")
        return moved % {"archive": cluster.archive_to}
    return str(_("They will be deleted with their failures and logs. This cannot be undone."))
