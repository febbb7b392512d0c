"""The form for a schedule, and the one for a backfill."""

from datetime import timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from jobmaster.admin import wall_times
from jobmaster.admin.job_forms import PayloadField, TagsField, job_choices
from jobmaster.admin.model_forms import PartialModelForm
from jobmaster.admin.wall_times import WallTimeField
from jobmaster.cron import parse_zone
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Schedule
from jobmaster.models.fields import DurationFormField
from jobmaster.queries.payloads import Masking
from jobmaster.store.cluster import clusters
from jobmaster.store.schedules import saving, timings
from jobmaster.values.durations import format_duration
from jobmaster.values.options import NEVER
from jobmaster.values.redaction import MASK, quotes

PAYLOAD_FIELDS = ("args", "kwargs", "metadata")
MOMENT_FIELDS = ("start_at", "end_at")


@cache
def _zones() -> list[str]:
    return sorted(available_timezones() - {"localtime", "Factory"})


class DelaysField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        is_stored = isinstance(value, list) and all(isinstance(delay, int | float) for delay in value)
        return ", ".join(map(format_duration, value)) if is_stored else value

    def to_python(self, value: Any) -> Any:
        return [delay.strip() for delay in (value or "").split(",") if delay.strip()] or None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return (self.prepare_value(initial) or "") != (data or "").strip()


class TimeoutField(DurationFormField):
    def prepare_value(self, value: Any) -> Any:
        return "never" if value == timedelta(seconds=NEVER) else super().prepare_value(value)

    def to_python(self, value: Any) -> timedelta | None:
        return super().to_python(NEVER if str(value).strip().lower() == "never" else value)


class ScheduleForm(PartialModelForm):
    job_name = forms.ChoiceField(label=_("Job"))
    cluster = forms.ChoiceField(label=_("Cluster"), required=False)
    time_zone = forms.ChoiceField(label=_("Time zone"), required=False)
    start_at = WallTimeField(label=_("Start at"), required=False)
    end_at = WallTimeField(label=_("End at"), required=False)
    args = PayloadField(list, label=_("Positional arguments"))
    kwargs = PayloadField(dict, label=_("Keyword arguments"))
    metadata = PayloadField(dict, label=_("Metadata"))
    tags = TagsField()
    retry_delay = DelaysField(
        label=_("Retry delay"), required=False, help_text=_("Such as 10s, 1m, 10m. The last repeats.")
    )

    class Meta:
        help_texts = {
            "cron": _("Such as 0 7 * * mon-fri, or @daily."),
            "match_both_days": _("If it names a day of the month and a weekday, a day must be both, not either."),
            "expires": _("A run that has not started this long after its instant is skipped. Such as 10m."),
            "every": _("In place of a cron expression: a duration such as 90s or 6h, or months such as 1mo."),
            "misfire": _("What becomes of instants that were missed, as when everything was down."),
            "max_catch_up": _("The most missed instants to replay."),
            "overlap": _("What a new run does while the last one is still going."),
            "singleton_key": _("Schedules with the same key do not overlap each other."),
            "lane": _("Blank: the job's own, or cron."),
            "monitor": _("Send check-ins to Sentry, which tells you of a run that fails or is missing."),
            "timeout": _("Such as 30s, 2h or never."),
        }
        field_classes = {"timeout": TimeoutField}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        writable = [name for name, cluster in clusters.every().items() if not cluster.is_archived]
        self._offer("job_name", job_choices())
        self._offer("cluster", [("", _("the job's own")), *((name, name) for name in writable)])
        self._offer("time_zone", [("", _("the cluster's")), *((zone, zone) for zone in _zones())])
        self._stored = {name: getattr(self.instance, name) for name in PAYLOAD_FIELDS}
        self._shown = {} if self.instance._state.adding else Masking(self.instance.job_name, self.instance).editable()
        self.initial.update(self._shown)
        self._stored_zone = zone_or_utc(self.instance)
        for name in self.fields.keys() & MOMENT_FIELDS:
            self.initial[name] = wall_times.shown(getattr(self.instance, name), self._stored_zone)
            self.fields[name].help_text = _("In the schedule's own time zone, and not the site's.")
            if not self.instance.is_new:
                self.fields[name].help_text = _("In the schedule's time zone, which is saved as %(zone)s.") % {
                    "zone": self._stored_zone
                }

    def _offer(self, name: str, choices: list[tuple[str, Any]]) -> None:
        """What is stored stays on offer, even if it is no longer known."""
        if name in self.fields:
            stored = getattr(self.instance, name)
            self.fields[name].choices = choices + [(stored, stored)] * (stored not in dict(choices))  # type: ignore[attr-defined]

    def clean(self) -> None:
        super().clean()
        self._place_moments()
        if "retry_delay" in self.cleaned_data and "retry_delay" not in self.changed_data:
            # Its text holds it only to the millisecond.
            self.cleaned_data["retry_delay"] = self.instance.retry_delay
        # Another job may give a secret's position a name that is not masked, or log it.
        is_same_job = "job_name" not in self.changed_data
        typed = repr([self.cleaned_data.get(name) for name in PAYLOAD_FIELDS])
        for name in self._shown.keys() & self.cleaned_data.keys():
            try:
                shown, stored = (self._shown[name], self._stored[name]) if is_same_job else (None, None)
                self.cleaned_data[name] = _unmasked(self.cleaned_data[name], shown, stored)
            except ValidationError as error:
                self.add_error(name, error)
        if self._shown and not self.errors:
            self._refuse_to_uncover(typed)

    def _place_moments(self) -> None:
        deciding = ("cron", "time_zone", "cluster", "job_name")
        zone = zone_or_utc(
            Schedule(**{name: self.cleaned_data.get(name, getattr(self.instance, name)) for name in deciding})
        )
        for name in self.cleaned_data.keys() & MOMENT_FIELDS:
            try:
                stored = getattr(self.instance, name)
                self.cleaned_data[name] = wall_times.read(self.cleaned_data[name], zone, stored, self._stored_zone)
            except ValidationError as error:
                self.add_error(name, error)

    def _refuse_to_uncover(self, typed: str) -> None:
        """A value is masked where a secret recurs in it, and would show once that is no longer a secret."""
        job_name = self.instance.job_name
        edited = Schedule(**{name: self.cleaned_data.get(name, self._stored[name]) for name in PAYLOAD_FIELDS})
        hidden = [secret for secret in Masking(job_name, self.instance).secrets if not quotes(typed, [secret])]
        for name, shown in Masking(job_name, edited).editable().items():
            if name in self.fields and quotes(repr(shown), hidden):
                self.add_error(name, _("A masked value holds a secret that you have changed. Type that value anew."))


def zone_or_utc(schedule: Schedule) -> ZoneInfo:
    """What is wrong with its zone or its cluster is told at that field."""
    try:
        cluster = clusters.get(schedule.cluster or saving.default_cluster(schedule.job_name))
        return parse_zone(timings.zone_of(schedule, cluster))
    except JobMasterError:
        return ZoneInfo("UTC")


def _unmasked(typed: Any, shown: Any, stored: Any) -> Any:
    """Put back each secret whose mask was left where it stood."""
    if MASK not in repr(typed):
        return typed
    if typed == shown:
        return stored
    if isinstance(typed, dict) and isinstance(shown, dict):
        return {key: _unmasked(item, shown.get(key), stored.get(key)) for key, item in typed.items()}
    if isinstance(typed, list) and isinstance(shown, list) and len(typed) == len(shown):
        return [_unmasked(*items) for items in zip(typed, shown, stored, strict=True)]
    raise ValidationError(_("A masked value has moved, or is meant for another job. Type the secret in its place."))


class BackfillForm(forms.Form):
    start = forms.DateTimeField(label=_("From"), widget=forms.DateTimeInput({"type": "datetime-local"}))
    end = forms.DateTimeField(label=_("To"), widget=forms.DateTimeInput({"type": "datetime-local"}))

    def __init__(self, data: Any, zone: str) -> None:
        super().__init__(data)
        self._zone = parse_zone(zone)
        for field in self.fields.values():
            field.help_text = _("In %(zone)s.") % {"zone": zone}

    def full_clean(self) -> None:
        with timezone.override(self._zone):
            super().full_clean()
