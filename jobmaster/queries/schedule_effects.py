"""What an action has really done to a schedule, and those outcomes in words. Each sentence takes a `%(names)s`."""

from django.utils.translation import gettext_lazy as _

from jobmaster.models import Job, Schedule
from jobmaster.store.cluster import clusters, lanes

Status = Schedule.Status

AS_ASKED = {
    "paused": _("Paused %(names)s."),
    "resumed": _("Resumed %(names)s."),
    "triggered": _("Triggered %(names)s."),
}
WITH_A_CAVEAT = {
    "triggered_in_paused_lane": _("Triggered %(names)s, but the job will not run while its lane is paused."),
    "triggered_behind_another": _("Triggered %(names)s. The job waits for an earlier one with its singleton key."),
    "ran_out": _("Retired %(names)s: no run is left before the end."),
}
NOT_DONE = {
    "paused_already": _("Passed over %(names)s: paused already."),
    "active_already": _("Passed over %(names)s: active already."),
}
SENTENCES = AS_ASKED | WITH_A_CAVEAT | NOT_DONE


def of(action: str, status_before: str, schedule: Schedule, made: Job | None) -> str:
    if made:
        if made.lane in lanes.paused(clusters.get(made.cluster)):
            return "triggered_in_paused_lane"
        return "triggered_behind_another" if made.blocked_on == Job.BlockedOn.SINGLETON else "triggered"
    if schedule.status == Status.RETIRED:
        return "ran_out"
    if schedule.status == status_before:
        return f"{status_before}_already"
    return "paused" if action == "pause" else "resumed"
