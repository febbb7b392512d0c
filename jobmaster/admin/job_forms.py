"""The filters of the job list, and the form that enqueues a job."""

import json
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from jobmaster.exceptions import InvalidPayload
from jobmaster.models.fields import DurationFormField
from jobmaster.queries import jobs
from jobmaster.store.cluster import clusters
from jobmaster.values import bounds, payload
from jobmaster.values.priority import Priority
from jobmaster.values.spec import JobSpec


class PayloadField(forms.JSONField):
    """A JSON list or object. Left blank, it is an empty one."""

    def __init__(self, kind: type, **options: Any) -> None:
        self._kind = kind
        widget = forms.Textarea(
            {"rows": 3, "class": "jm-json", "spellcheck": "false", "placeholder": json.dumps(kind())}
        )
        super().__init__(payload.PayloadEncoder, payload.InputDecoder, required=False, widget=widget, **options)

    def to_python(self, value: Any) -> Any:
        try:
            value = super().to_python(value)
            payload.to_json(value)
        except RecursionError:
            raise ValidationError(f"It is nested more than {bounds.NESTING} deep.") from None
        except (InvalidPayload, ValueError) as error:
            raise ValidationError(str(error)) from None
        if value is not None and not isinstance(value, self._kind):
            example = '[42, "text"]' if self._kind is list else '{"order_id": 42}'
            raise ValidationError(_("Enter JSON such as %(example)s."), params={"example": example})
        return self._kind() if value is None else value

    def bound_data(self, data: Any, initial: Any) -> Any:
        # Shown again just as it was typed.
        return forms.fields.InvalidJSONInput(data or "")

    def prepare_value(self, value: Any) -> Any:
        return super().prepare_value(value) if value else ""


def job_choices() -> list[tuple[str, str]]:
    """Each known job with its parameters, so that nobody has to guess the arguments."""
    return [("", "---------"), *((spec.name, f"{spec.name}({_parameters(spec)})") for spec in jobs.known())]


def _parameters(spec: JobSpec) -> str:
    # Defaults are left out: one may be a secret.
    parameters = spec.signature.parameters.values()
    bare = (p.replace(annotation=p.empty, default=p.empty) for p in parameters)
    return ", ".join(f"{b}{'' if p.default is p.empty else '=…'}" for b, p in zip(bare, parameters, strict=True))


class CallForm(forms.Form):
    """The arguments and options of a new job, here or at an agent."""

    args = PayloadField(list, label=_("Positional arguments"), help_text=_('JSON, such as [42, "text"].'))
    kwargs = PayloadField(dict, label=_("Keyword arguments"), help_text=_('JSON, such as {"order_id": 42}.'))
    run_after = DurationFormField(required=False, label=_("Delay"), help_text=_("Such as 90s or 2h. Blank: now."))
    lane = forms.CharField(required=False, max_length=bounds.SHORT_NAME_LENGTH, help_text=_("Blank: the job's own."))
    priority = forms.ChoiceField(required=False, choices=[("", _("the job's own")), *Priority.choices])


class EnqueueForm(CallForm):
    field_order = ["name"]
    name = forms.ChoiceField(label=_("Job"))
    cluster = forms.ChoiceField(required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        writable = [(name, name) for name, cluster in clusters.every().items() if not cluster.is_archived]
        self.fields["name"].choices = job_choices()  # type: ignore[attr-defined]
        self.fields["cluster"].choices = [("", _("the job's own")), *writable]  # type: ignore[attr-defined]

    def options(self) -> dict[str, Any]:
        return {key: self.cleaned_data[key] or None for key in ("run_after", "lane", "priority", "cluster")}
