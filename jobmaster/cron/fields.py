"""Reading one field of a cron expression. croniter expands the values, ranges and steps; its quirks stop here."""

import re
from dataclasses import dataclass
from functools import lru_cache

from jobmaster.exceptions import InvalidSchedule

_VALUE = r"[0-9]+|[a-z]{3}"
_ITEM = re.compile(rf"(?:\*|(?P<low>{_VALUE})(?:-(?P<high>{_VALUE}))?)(?P<step>/[0-9]+)?")
_RANDOM = re.compile(r"[hr](?:[(/].*)?")


@dataclass(frozen=True)
class Field:
    name: str
    position: int  # in croniter's order, which has the seconds last
    values: range
    accepts: str

    def refusal(self, item: str, why: str = "") -> InvalidSchedule:
        why = why or f"it takes {self.accepts}, with * , - and a step of /1 or more"
        return InvalidSchedule(f"{item!r} is not valid in the {self.name} field; {why}", "cron")


MINUTES = Field("minute", 0, range(60), "0-59")
HOURS = Field("hour", 1, range(24), "0-23")
DAYS = Field("day-of-month", 2, range(1, 32), "1-31 (or L, L-2, LW, 15W, ?)")
MONTHS = Field("month", 3, range(1, 13), "1-12 or jan-dec")
WEEKDAYS = Field("weekday", 4, range(7), "0-7 or sun-sat (or fri#3, friL, ?)")
SECONDS = Field("second", 5, range(60), "0-59")


def expand(field: Field, text: str) -> tuple[int, ...]:
    """The values that a comma-separated list names, in order. Sunday is 0."""
    return tuple(sorted({value for item in text.split(",") for value in _expand_item(field, item)}))


@lru_cache(maxsize=1024)
def _expand_item(field: Field, item: str) -> tuple[int, ...]:
    from croniter import CroniterError

    if _RANDOM.fullmatch(item):
        raise field.refusal(item, "random and hashed values are not supported, so choose a number")
    match = _ITEM.fullmatch(item)
    if not match or (match["step"] and not int(match["step"][1:])):
        raise field.refusal(item)
    low, high, step = match["low"], match["high"], match["step"] or ""
    try:
        if not low or not (high or step):
            return _ask_croniter(field, item)
        # Debian's week runs on to a second Sunday, 7, so "5/2" is Friday and Sunday.
        high = high or str(7 if field is WEEKDAYS else field.values[-1])
        first = _ask_croniter(field, low)
        if first != _ask_croniter(field, high):
            return _ask_croniter(field, f"{low}-{high}{step}")
        # croniter reads every range with equal ends as "*", which is right only for 0-7.
        whole_week = field is WEEKDAYS and high.lstrip("0") == "7" and low.lstrip("0") != "7"
        return _ask_croniter(field, f"*{step}") if whole_week else first
    except CroniterError:
        raise field.refusal(item) from None


def _ask_croniter(field: Field, item: str) -> tuple[int, ...]:
    from croniter import croniter

    columns = ["*"] * max(5, field.position + 1)
    columns[field.position] = item
    values = croniter.expand(" ".join(columns))[0][field.position]
    return tuple(field.values if "*" in values else map(int, values))
