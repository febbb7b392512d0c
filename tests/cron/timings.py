from datetime import UTC, datetime

from jobmaster.cron import parse_zone, timing_for


def at(text):
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


NEW_YEAR = at("2027-01-01")


def cron(expression, zone="UTC", **bounds):
    return timing_for(cron=expression, every="", zone=parse_zone(zone), anchor=NEW_YEAR, **bounds)


def every(text, zone="UTC", anchor=NEW_YEAR, **bounds):
    return timing_for(cron="", every=text, zone=parse_zone(zone), anchor=anchor, **bounds)
