"""The questions before a cluster's jobs are removed, by a purge or by a shorter retention."""

from dataclasses import dataclass

from django.utils import dateformat, timezone
from django.utils.translation import gettext as _
from django.utils.translation import ngettext_lazy

from jobmaster.admin.job_actions import PURGE, effect_of_purge
from jobmaster.admin.job_walks import WILL_BE_KEPT
from jobmaster.admin.questions import Question
from jobmaster.models import Job
from jobmaster.queries import wording
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.upkeep import purge_jobs
from jobmaster.store.upkeep.purge_jobs import Selection

# More than this is handed to the coordinators.
PURGED_IN_A_REQUEST = 2000
_MOST_COUNTED = 10_000
_AT_ONCE = ngettext_lazy(
    "Save, and remove %(count)s job from %(cluster)s now?",
    "Save, and remove %(count)s jobs from %(cluster)s now?",
    "number",
)


@dataclass(frozen=True)
class Counted:
    selection: Selection
    leaving: int
    kept: int
    is_capped: bool

    @classmethod
    def of(cls, selection: Selection) -> "Counted":
        leaving, kept = purge_jobs.foresee(selection, _MOST_COUNTED)
        return cls(selection, leaving, kept, leaving + kept == _MOST_COUNTED)

    @property
    def is_large(self) -> bool:
        return self.leaving + self.kept > PURGED_IN_A_REQUEST

    @property
    def which(self) -> str:
        before = dateformat.format(timezone.localtime(self.selection.finished_before), "Y-m-d H:i:s T")
        statuses = ", ".join(str(Job.Status(status).label) for status in self.selection.statuses)
        return _("Selected: %(statuses)s, finished before %(moment)s.") % {"statuses": statuses, "moment": before}

    def text(self, sentence: object) -> str:
        figure = wording.count({"count": self.leaving, "capped": self.is_capped})
        return wording.counted(sentence, self.leaving, count=figure, cluster=self.selection.cluster.name)

    def effects(self) -> list[str]:
        kept = [wording.counted(WILL_BE_KEPT, self.kept)] if self.kept else []
        removed = [effect_of_purge(self.selection.cluster)] if self.leaving or self.is_capped else []
        return [self.which, *removed, *kept]


def before_a_purge(counted: Counted, terms: object) -> Question:
    if not counted.leaving and not counted.is_capped:
        return Question(_("There is nothing to purge."), counted.effects(), "", terms)
    later = _("The coordinators will do it in the background, and the cluster's page will show their progress.")
    facts = {"before": counted.selection.finished_before.isoformat(), "leaving": counted.leaving}
    effects = counted.effects() + [later] * counted.is_large
    return Question(counted.text(PURGE.question), effects, PURGE.yes, terms, facts, is_dangerous=True)


def retention_terms(old: ClusterConfig, new: ClusterConfig) -> object | None:
    """None unless the change would remove jobs sooner, or send them to another place."""
    is_sooner = new.retention_ttl and (not old.retention_ttl or new.retention_ttl < old.retention_ttl)
    is_diverted = new.retention_ttl and new.archive_to != old.archive_to
    return (new.retention_ttl, new.archive_to) if is_sooner or is_diverted else None


def before_a_retention(old: ClusterConfig, new: ClusterConfig, terms: object) -> Question | None:
    selection = purge_jobs.expired(new)
    if not selection or not new.retention_ttl:
        return None
    counted, kept_for = Counted.of(selection), {"span": wording.span(new.retention_ttl.total_seconds())}
    if counted.leaving or counted.is_capped:
        effects = [
            *counted.effects(),
            _("From then on, the same happens to each job %(span)s after it ends.") % kept_for,
        ]
        return Question(counted.text(_AT_ONCE), effects, _("Yes, save"), terms, is_dangerous=True)
    if old.archive_to and not new.archive_to:
        effects = [_("Each job will be deleted %(span)s after it ends. This cannot be undone.") % kept_for]
        return Question(_("Save, and stop archiving?"), effects, _("Yes, save"), terms, is_dangerous=True)
    return None
