from datetime import timedelta
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from jobmaster.admin.model_forms import PartialModelForm
from jobmaster.models import Cluster, Job
from jobmaster.models.fields import AgeFormField
from jobmaster.values.priority import Priority


class ClusterForm(PartialModelForm):
    class Meta:
        help_texts = {"retention_ttl": _("Such as 30d or 12h; at least 10min. Blank: keep for ever.")}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "mode" in self.fields:
            modes = [(Cluster.Mode.ACTIVE.value, _("active")), (Cluster.Mode.ARCHIVED.value, _("archived"))]
            self.fields["mode"] = forms.ChoiceField(
                label=_("Mode"), choices=modes, help_text=_("To migrate, fill in the next field.")
            )
            if self.initial.get("mode") != Cluster.Mode.ARCHIVED:
                self.initial["mode"] = Cluster.Mode.ACTIVE.value
        if "disabled_priorities" in self.fields:
            choices = [(priority.name.lower(), priority.label) for priority in Priority if priority != Priority.MEDIUM]
            self.fields["disabled_priorities"] = forms.MultipleChoiceField(
                label=_("Disabled priorities"), choices=choices, required=False, widget=forms.CheckboxSelectMultiple
            )


class PurgeForm(forms.Form):
    age = AgeFormField(label=_("Finished more than"), help_text=_("ago, such as 30d, 12h or 90min."))
    statuses = forms.MultipleChoiceField(
        label=_("Statuses"),
        choices=[(status.value, status.label) for status in Job.FINISHED],
        initial=[status.value for status in Job.FINISHED],
        widget=forms.CheckboxSelectMultiple,
    )

    def choice(self) -> tuple[timedelta, tuple[str, ...]]:
        return self.cleaned_data["age"], tuple(self.cleaned_data["statuses"])
