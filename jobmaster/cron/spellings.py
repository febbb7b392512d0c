"""What other schedulers allow around the fields of a cron expression."""

import re
from typing import NamedTuple

from jobmaster.cron.zones import parse_zone
from jobmaster.exceptions import InvalidSchedule

# Not "fri #2", which is more likely a slip for "fri#2".
_COMMENT = re.compile(r"(?:^|\s)#(?![1-5](?:\s|$)).*", re.MULTILINE)
_ZONE = re.compile(r"\s*(?:cron_)?tz\s*=\s*[\"']?([^\s\"']*)[\"']?(.*)", re.IGNORECASE | re.DOTALL)
_EVERY = re.compile(r"@every\b\s*(.*)", re.IGNORECASE)


class CronText(NamedTuple):
    """Each part is named for the field of a schedule to which it belongs, and is blank if it was not given."""

    cron: str
    every: str
    time_zone: str


def without_comment(text: str) -> str:
    return " ".join(_COMMENT.sub("", text.removeprefix("\ufeff")).split())


def split_cron(text: str) -> CronText:
    text, zone = without_comment(text), ""
    if match := _ZONE.fullmatch(text):
        try:
            zone, text = parse_zone(match[1]).key, match[2].strip()
        except InvalidSchedule as error:
            raise InvalidSchedule(error.cause, "cron") from None
    if match := _EVERY.fullmatch(text):
        if not match[1]:
            raise InvalidSchedule('@every needs a duration, as in "@every 5m"', "cron")
        return CronText("", match[1], zone)
    return CronText(text, "", zone)
