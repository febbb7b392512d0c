"""All that is wrong with a schedule, for a form. Saving stops at the first fault."""

from copy import copy
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS

from jobmaster.exceptions import InvalidSchedule, JobMasterError
from jobmaster.models import Schedule
from jobmaster.store.schedules import saving
from jobmaster.values.ids import new_id


def faults(schedule: Schedule) -> dict[str, str]:
    """The causes, by field. If there is none, the schedule's fields have been brought to their clean form."""
    found: dict[str, str] = {}
    trial = schedule
    while True:
        try:
            saving.validate(trial)
        except InvalidSchedule as error:
            field, cause = error.field or NON_FIELD_ERRORS, error.cause
        except JobMasterError as error:
            field, cause = NON_FIELD_ERRORS, str(error)
        else:
            return found
        # Of one that code declares, any change is a fault.
        if field in found or field in (NON_FIELD_ERRORS, "args", "kwargs") or schedule.code_digest:
            return {field: cause} | found
        found[field] = cause
        # With that field mended, the next fault shows.
        trial = copy(trial)
        trial.assign(_stand_in(field))


def _stand_in(field: str) -> dict[str, Any]:
    if field in ("cron", "every"):
        return {"cron": "* * * * *", "every": ""}
    return {field: str(new_id()) if field == "name" else getattr(Schedule(), field)}
