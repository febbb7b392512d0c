"""The filters of an agent's lists, and the form that enqueues a job there. The agent checks them again."""

import re
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from jobmaster.admin.job_filters import JobFilterForm
from jobmaster.admin.job_forms import CallForm
from jobmaster.agents.protocol.answers import JobType
from jobmaster.queries.reading import MOST_TAKEN, iso
from jobmaster.values import bounds, payload
from jobmaster.values.priority import Priority


class RemoteFilterForm(forms.Form):
    cluster = forms.CharField(required=False)
    status = forms.CharField(required=False)
    search = forms.CharField(required=False)
    cursor = forms.CharField(required=False)
    take = forms.IntegerField(label=_("Take"), required=False, min_value=1, max_value=MOST_TAKEN)


class RemoteJobFilterForm(JobFilterForm):
    cursor = forms.CharField(required=False)
    take = forms.IntegerField(label=_("Take"), required=False, min_value=1, max_value=MOST_TAKEN)


def as_parameters(request: HttpRequest, filters: forms.Form) -> dict[str, object]:
    """Only those that are set, which an older agent may know."""
    given = {"cluster": request.GET.get("cluster"), **filters.cleaned_data}
    given["search"] = given.pop("q", None) or given.get("search")
    given["limit_kind"], given["limit_job"] = given.pop("limit", None) or (None, None)
    for end in ("since", "until"):
        # "1h" must stay the same question for long enough to be answered.
        if (moment := given.get(end)) and not re.search("[:-]", filters.data[end].lstrip("-")):
            moment = moment.replace(second=0, microsecond=0)
        given[end] = iso(moment)
    return {name: str(value) if isinstance(value, UUID) else value for name, value in given.items() if value}


class RemoteEnqueueForm(CallForm):
    field_order = ["job_name"]
    job_name = forms.CharField(label=_("Job"), max_length=bounds.NAME_LENGTH, widget=forms.Select)
    cluster = forms.CharField(
        label=_("Cluster"), required=False, max_length=bounds.SHORT_NAME_LENGTH, help_text=_("Blank: the job's own.")
    )

    def offer(self, job_types: list[JobType]) -> None:
        choices = [(one["name"], f"{one['name']}({', '.join(one['parameters'])})") for one in job_types]
        self.fields["job_name"].widget.choices = [("", "---------"), *choices]

    def parameters(self) -> dict[str, Any]:
        given = self.cleaned_data
        return given | {
            "args": payload.dumps(given["args"]),
            "kwargs": payload.dumps(given["kwargs"]),
            **{key: given[key].total_seconds() if given[key] else None for key in ("run_after", "expires")},
            "priority": given["priority"] and Priority(int(given["priority"])).name.lower(),
        }
