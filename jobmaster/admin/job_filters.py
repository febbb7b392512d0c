"""The filters of the lists of jobs, errors and logs, as they stand in a query string."""

import logging
from datetime import datetime
from typing import Any
from uuid import UUID

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils import dateformat, timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from jobmaster.admin.pages import can
from jobmaster.exceptions import InvalidOption
from jobmaster.models import Job
from jobmaster.queries import causes, logs, terms
from jobmaster.queries.selection import JobFilter
from jobmaster.store.limits import keys
from jobmaster.values import bounds
from jobmaster.values.moments import parse_moment
from jobmaster.values.priority import Priority


class MomentField(forms.CharField):
    def __init__(self, label: Any, *, is_end: bool = False) -> None:
        super().__init__(required=False, label=label, max_length=100)
        self._is_end = is_end

    def clean(self, value: Any) -> datetime | None:
        text = super().clean(value)
        try:
            return parse_moment(text, is_end=self._is_end) if text else None
        except ValueError as error:
            raise ValidationError(str(error)) from None


class PeriodForm(forms.Form):
    since = MomentField(_("From"))
    until = MomentField(_("To"), is_end=True)

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and until <= since:
            self.add_error("until", gettext("The period must end after it begins."))

    def period(self) -> str:
        """As it was understood, with the zone."""
        moments = {name: self.cleaned_data.get(name) for name in ("since", "until")}
        ends = {name: dateformat.format(timezone.localtime(at), "Y-m-d H:i T") for name, at in moments.items() if at}
        if len(ends) == len(moments):
            return gettext("from %(since)s to %(until)s") % ends
        return (gettext("since %(since)s") if "since" in ends else gettext("before %(until)s")) % ends if ends else ""


class ErrorFilterForm(PeriodForm):
    SHORTCUTS = (("1h", _("Last hour")), ("today", _("Today")), ("7d", _("Last week")), ("", _("Any time")))

    thorough = forms.BooleanField(required=False)


class SearchForm(PeriodForm):
    q = forms.CharField(required=False, label=_("Search"))

    def clean_q(self) -> str:
        try:
            terms.parse(text := self.cleaned_data["q"])
        except InvalidOption as error:
            raise ValidationError(str(error)) from None
        return " ".join(text.split())


class LogFilterForm(SearchForm):
    of = forms.ChoiceField(required=False, choices=[("jobs", "jobs")], label=_("Source"))
    level = forms.ChoiceField(
        required=False,
        choices=[("", _("all levels")), ("warning", _("warning and up")), ("error", _("error and up"))],
        label=_("Level"),
        widget=forms.Select({"aria-label": _("Level")}),
    )

    def wanted(self) -> logs.LogFilter:
        given = self.cleaned_data
        level = logs.LEVELS.get(given["level"], logging.NOTSET)
        return logs.LogFilter(bool(given["of"]), level, given["q"], given["since"], given["until"])


class JobFilterForm(SearchForm):
    status = forms.ChoiceField(required=False, choices=Job.Status, label=_("Status"))
    name = forms.CharField(required=False, max_length=bounds.NAME_LENGTH, label=_("Name"))
    lane = forms.CharField(required=False, max_length=bounds.SHORT_NAME_LENGTH, label=_("Lane"))
    priority = forms.TypedChoiceField(
        required=False,
        choices=[("", _("any priority")), *Priority.choices],
        coerce=int,
        empty_value=None,
        label=_("Priority"),
        widget=forms.Select({"aria-label": _("Priority")}),
    )
    schedule = forms.UUIDField(required=False, label=_("Schedule"))
    worker = forms.UUIDField(required=False, label=_("Worker"))
    tag = forms.CharField(required=False, max_length=bounds.KEY_LENGTH, label=_("Tag"))
    cause = forms.CharField(required=False, max_length=causes.LONGEST, label=_("Cause"))
    limit = forms.RegexField(rf"\A({'|'.join(keys.KINDS)}):", required=False, label=_("Limit"))

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET)
        self.payloads = can(request, "view_job_payload")

    def clean_cause(self) -> str:
        return self._payload("cause")

    def clean_tag(self) -> str:
        return self._payload("tag")

    def _payload(self, name: str) -> str:
        if (text := str(self.cleaned_data[name])) and not self.payloads:
            raise ValidationError(gettext("This takes the permission view_job_payload."))
        return text

    def clean_limit(self) -> tuple[str, UUID] | None:
        kind, _colon, job_id = self.cleaned_data["limit"].partition(":")
        return (kind, forms.UUIDField().clean(job_id)) if kind else None

    def wanted(self) -> JobFilter:
        fields = {name: self.cleaned_data[name] for name in JobFilterForm.base_fields}
        return JobFilter(search=fields.pop("q"), payloads=self.payloads, **fields)

    def quoted(self) -> str:
        """The same search, with no word that could be taken for a tag or a name."""
        found = terms.parse(self.cleaned_data["q"])
        return " ".join(f'{term.name}{"=" * bool(term.name)}"{term.text}"' for term in found)

    def linked(self, *, payloads: bool = True) -> dict[str, str]:
        """In words, the filters that only a link sets."""
        given = self.cleaned_data
        words = {
            "name": gettext("named %(name)s"),
            "tag": gettext("tagged %(tag)s") if payloads else gettext("with one tag"),
            "cause": gettext("with the cause \u201c%(cause)s\u201d") if payloads else gettext("with one cause"),
            "schedule": gettext("of one schedule"),
            "worker": gettext("held by one worker"),
            "limit": gettext("at one limit"),
        }
        return {name: text % given for name, text in words.items() if given.get(name)}

    def words(self, *, payloads: bool = True) -> str:
        """All of the filters. Without `payloads`, for the admin's history, they quote none."""
        given = self.cleaned_data
        parts = [
            given["status"] and Job.Status(given["status"]).label,
            *self.linked(payloads=payloads).values(),
            given["q"]
            and (gettext("matching \u201c%(q)s\u201d") % given if payloads else gettext("matching a search")),
            given["lane"] and gettext("in the lane %(lane)s") % given,
            given["priority"] and gettext("of %(level)s priority") % {"level": Priority(given["priority"]).label},
            self.period(),
        ]
        return ", ".join(str(part) for part in parts if part)
