"""Every duty. Those that must be on time have a thread of their own, so that a long purge delays no schedule."""

from jobmaster.coordinator.counting import FOLDING, OLD_STATISTICS
from jobmaster.coordinator.declaring import DECLARING
from jobmaster.coordinator.forgetting import AGENT_RECORDS
from jobmaster.coordinator.migrating import MIGRATION
from jobmaster.coordinator.onboarding import ONBOARDING
from jobmaster.coordinator.purging import PURGES, RETENTION
from jobmaster.coordinator.recovery import RECOVERY
from jobmaster.coordinator.scheduling import CODE_SCHEDULES, FIRING, QUARANTINE, TIME_ZONE
from jobmaster.coordinator.tidying import TIDYING
from jobmaster.coordinator.unblocking import DEPENDENCIES, LINES, UNWATCHED_LINES

TIMELY = [
    FIRING,
    ONBOARDING,
    RECOVERY,
    LINES,
]
HOUSEKEEPING = [
    DECLARING,
    CODE_SCHEDULES,
    TIME_ZONE,
    QUARANTINE,
    DEPENDENCIES,
    UNWATCHED_LINES,
    TIDYING,
    AGENT_RECORDS,
    *MIGRATION,
    PURGES,
    RETENTION,
    FOLDING,
    OLD_STATISTICS,
]
