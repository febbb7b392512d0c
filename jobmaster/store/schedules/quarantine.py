"""Why a schedule cannot fire, as `Schedule.quarantine` holds it.

Its first line quotes no payload, and anybody may be told it. What follows may, and needs `view_job_payload`.
"""

from jobmaster.exceptions import InvalidPayload, JobMasterError, PayloadTooLarge
from jobmaster.values import bounds
from jobmaster.values.text import one_line, storable

_PAYLOAD_FIELDS = ("args", "kwargs", "metadata")


def cause_of(error: Exception) -> str:
    text = storable(str(error), bounds.ERROR_LENGTH)
    if not isinstance(error, JobMasterError):
        return f"Making its job raised {type(error).__name__}.\n{text}".strip()
    is_unfit = isinstance(error, InvalidPayload) and not isinstance(error, PayloadTooLarge)
    if is_unfit or text.startswith(_PAYLOAD_FIELDS):
        return f"Its arguments or metadata do not fit its job.\n{text}"
    return one_line(text) or type(error).__name__


def without_payload(cause: str) -> str:
    return cause.partition("\n")[0]
