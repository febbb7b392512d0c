"""When a schedule fires, and what becomes of instants that were missed. Pure: no Django, no database, no clock."""

from jobmaster.cron.misfires import Dropped, Plan, plan_due
from jobmaster.cron.spellings import split_cron, without_comment
from jobmaster.cron.timing import Timing, rezone, timing_for
from jobmaster.cron.zones import parse_zone

__all__ = [
    "Dropped",
    "Plan",
    "Timing",
    "parse_zone",
    "plan_due",
    "rezone",
    "split_cron",
    "timing_for",
    "without_comment",
]
