"""Dates and times that are typed and shown in a schedule's zone, and not in the site's."""

from datetime import UTC, datetime, tzinfo
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

_YEARS = range(1901, 9000)


class WallTimeField(forms.SplitDateTimeField):
    """Gives a naive datetime, since the zone is in another field. The admin's widget would offer the site's time."""

    def __init__(self, **options: Any) -> None:
        date: dict[str, Any] = {"type": "date", "aria-label": _("Date")}
        time: dict[str, Any] = {"type": "time", "step": "1", "aria-label": _("Time")}
        options["widget"] = forms.SplitDateTimeWidget(None, "%Y-%m-%d", "%H:%M:%S", date, time)
        super().__init__(**options)

    def compress(self, data_list: Any) -> datetime | None:
        if data_list and (
            missing := [name for name, part in zip(("date", "time"), data_list, strict=True) if part is None]
        ):
            raise ValidationError(self.error_messages[f"invalid_{missing[0]}"])
        return datetime.combine(*data_list) if data_list else None


def shown(moment: datetime | None, zone: tzinfo) -> datetime | None:
    return moment and moment.astimezone(zone).replace(tzinfo=None, microsecond=0, fold=0)


def read(typed: datetime | None, zone: tzinfo, stored: datetime | None, stored_zone: tzinfo) -> datetime | None:
    """What was left as it was shown stays to the microsecond, or the schedule would be retimed.

    Only a moment that is yet to come follows a change of zone.
    """
    if typed == shown(stored, stored_zone) and (not stored or zone == stored_zone or stored <= timezone.now()):
        return stored
    if typed is None:
        return None
    if typed.year not in _YEARS:
        raise ValidationError(
            _("The year must be from %(first)d to %(last)d.") % {"first": _YEARS[0], "last": _YEARS[-1]}
        )
    moment = typed.replace(tzinfo=zone).astimezone(UTC)
    if shown(moment, zone) != typed.replace(microsecond=0):
        raise ValidationError(_("The clocks in %(zone)s skip this time.") % {"zone": zone})
    return moment
