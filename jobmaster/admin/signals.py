"""Sending a job the signal that it waits for. The form has a page of its own, which no refresh empties."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from jobmaster.admin.job_forms import PayloadField
from jobmaster.admin.pages import Pages, can, require
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Job
from jobmaster.queries import steps
from jobmaster.values import bounds
from jobmaster.values.text import clean_name


class _AnyValue(PayloadField):
    """Any JSON. Left blank, it is None."""

    def __init__(self, **options: Any) -> None:
        super().__init__(object, **options)

    def blank(self) -> None:
        return None


class SignalForm(forms.Form):
    value = _AnyValue(
        label=gettext_lazy("Value"),
        help_text=gettext_lazy('JSON, such as true, "text" or {"approved": true}. Blank sends None.'),
    )


def name_and_form(request: HttpRequest) -> tuple[str, SignalForm]:
    """The name is in the address, so that a form which has lain open cannot answer a later wait."""
    try:
        name = clean_name(request.GET.get("name", ""), bounds.NAME_LENGTH)
    except ValueError:
        raise BadRequest("This is no signal's name.") from None
    return name, SignalForm(request.POST if request.method == "POST" else None)


def texts(name: str, job_name: str) -> dict[str, str]:
    note = _("This sends the signal “%(name)s” to the job %(job)s, which then goes on. It cannot be taken back.")
    return {"note": note % {"name": name, "job": job_name}, "submit": _("Send the signal")}


def signal_page(pages: Pages, request: HttpRequest, object_id: str) -> HttpResponse:
    require(pages.has_view_permission(request) and can(request, "operate_job"))
    name, form = name_and_form(request)
    job: Job | None = pages.get_object(request, object_id)
    its_page = HttpResponseRedirect(pages.url("job_change", object_id))
    if not job:
        return its_page
    not_awaited = _("Nothing was sent: the job no longer waits for the signal “%(name)s”.") % {"name": name}
    if steps.awaited_signal(job) != name:
        messages.warning(request, not_awaited)
        return its_page
    if form.is_valid():
        try:
            has_counted = job.signal(name, form.cleaned_data["value"])
        except JobMasterError as error:
            form.add_error("value", ValidationError(str(error)))
        else:
            if has_counted:
                pages.record(request, job, lambda: f"Sent the signal “{name}”.")
                messages.success(request, _("Sent the signal “%(name)s”.") % {"name": name})
            else:
                messages.warning(request, not_awaited)
            return its_page
    return pages.page(request, "form", _("Send a signal"), form=form, **texts(name, job.name))
