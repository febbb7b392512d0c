"""The filters of the job list, and the form that enqueues a job."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from jobmaster.exceptions import (
    ClusterArchived,
    InvalidOption,
    InvalidPayload,
    JobMasterError,
    PriorityDisabled,
    UnknownCluster,
)
from jobmaster.models.fields import DurationFormField
from jobmaster.queries import jobs
from jobmaster.store.cluster import catalog, clusters
from jobmaster.values import bounds, payload
from jobmaster.values.options import clean_call_options, clean_tags
from jobmaster.values.priority import Priority
from jobmaster.values.spec import JobSpec, literal


class PayloadField(forms.JSONField):
    """A JSON list or object. Left blank, it is an empty one."""

    def __init__(self, kind: type, **options: Any) -> None:
        self._kind = kind
        widget = forms.Textarea(
            {"rows": 3, "class": "jm-json", "spellcheck": "false", "placeholder": json.dumps(self.blank())}
        )
        super().__init__(payload.PayloadEncoder, payload.InputDecoder, required=False, widget=widget, **options)

    def to_python(self, value: Any) -> Any:
        try:
            value = self._read(value)
            payload.to_json(value)
        except RecursionError:
            raise ValidationError(_("It is nested more than %(depth)d deep.") % {"depth": bounds.NESTING}) from None
        except (InvalidPayload, ValueError) as error:
            raise ValidationError(str(error)) from None
        if value is not None and not isinstance(value, self._kind):
            example = '[42, "text"]' if self._kind is list else '{"order_id": 42}'
            raise ValidationError(_("Enter JSON such as %(example)s."), params={"example": example})
        return self.blank() if value is None else value

    def blank(self) -> Any:
        return self._kind()

    def _read(self, text: str | None) -> Any:
        try:
            return payload.loads_input(text.removeprefix("\ufeff")) if text and text.strip() else None
        except json.JSONDecodeError as error:
            message = _("This is not valid JSON at line %(lineno)d, column %(colno)d: %(msg)s.")
            raise ValidationError(message, "invalid", vars(error)) from None

    def bound_data(self, data: Any, initial: Any) -> Any:
        # Shown again just as it was typed.
        return forms.fields.InvalidJSONInput(data or "")

    def prepare_value(self, value: Any) -> Any:
        return super().prepare_value(value) if value else ""


class TagsField(forms.Field):
    def __init__(self) -> None:
        widget, help_text = forms.Textarea({"rows": 2}), _("One on each line. They are added to the job's own.")
        super().__init__(required=False, label=_("Tags"), help_text=help_text, widget=widget)

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(map(str, value)) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str] | None:
        try:
            return clean_tags([line for line in (value or "").splitlines() if line.strip()]) or None
        except ValueError as error:
            raise ValidationError(str(error)) from None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return (self.prepare_value(initial) or "").split() != (data or "").split()


def job_choices() -> list[tuple[str, str]]:
    """Each known job with its parameters, so that nobody has to guess the arguments."""
    return [("", "---------"), *((spec.name, f"{spec.name}({_parameters(spec)})") for spec in jobs.known())]


def _parameters(spec: JobSpec) -> str:
    # Defaults are left out: one may be a secret.
    parameters = spec.signature.parameters.values()
    bare = (p.replace(annotation=p.empty, default=p.empty) for p in parameters)
    return ", ".join(f"{b}{'' if p.default is p.empty else '=…'}" for b, p in zip(bare, parameters, strict=True))


_FIELDS_AT_FAULT: dict[type, str] = {
    PriorityDisabled: "priority",
    ClusterArchived: "cluster",
    UnknownCluster: "cluster",
}


class CallForm(forms.Form):
    """The arguments and options of a new job, here or at an agent."""

    args = PayloadField(list, label=_("Positional arguments"), help_text=_('JSON, such as [42, "text"].'))
    kwargs = PayloadField(dict, label=_("Keyword arguments"), help_text=_('JSON, such as {"order_id": 42}.'))
    run_after = DurationFormField(required=False, label=_("Delay"), help_text=_("Such as 90s or 2h. Blank: now."))
    lane = forms.CharField(
        label=_("Lane"), required=False, max_length=bounds.SHORT_NAME_LENGTH, help_text=_("Blank: the job's own.")
    )
    priority = forms.ChoiceField(
        label=_("Priority"), required=False, choices=[("", _("the job's own")), *Priority.choices]
    )
    expires = DurationFormField(
        required=False, label=_("Expires"), help_text=_("Skip it if it has not started this long after it is due.")
    )
    tags = TagsField()
    idempotency_key = forms.CharField(
        required=False,
        max_length=bounds.KEY_LENGTH,
        label=_("Idempotency key"),
        help_text=_("If a job of this name has the key already, no new one is made."),
    )

    def clean_run_after(self) -> timedelta | None:
        delay: timedelta | None = self.cleaned_data["run_after"]
        if delay and delay < timedelta(0):
            raise ValidationError(_("A delay cannot be negative."))
        return delay

    def add_refusal(self, error: JobMasterError) -> None:
        """Put what the store said at the field that it is about."""
        option, _colon, cause = str(error).partition(": ")
        if isinstance(error, InvalidOption) and option in self.fields:
            self.add_error(option, cause)
        elif isinstance(error, InvalidPayload):
            is_positional = self.cleaned_data.get("args") and not self.cleaned_data.get("kwargs")
            self.add_error("args" if is_positional or str(error).startswith("args") else "kwargs", str(error))
        else:
            self.add_error(_FIELDS_AT_FAULT.get(type(error)), str(error))


class EnqueueForm(CallForm):
    field_order = ["name"]
    name = forms.ChoiceField(label=_("Job"))
    cluster = forms.ChoiceField(label=_("Cluster"), required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        writable = [(name, name) for name, cluster in clusters.every().items() if not cluster.is_archived]
        self.fields["name"].choices = job_choices()  # type: ignore[attr-defined]
        self.fields["cluster"].choices = [("", _("the job's own")), *writable]  # type: ignore[attr-defined]

    def clean(self) -> None:
        """The store stops at the first fault, so each part is tried apart."""
        given = self.cleaned_data
        with self._noting_refusals():
            clean_call_options({"lane": given.get("lane") or None})
        if not (spec := catalog.lookup(given.get("name", ""))):
            return
        if "args" in given and "kwargs" in given:
            with self._noting_refusals():
                spec.call_form(len(given["args"]), tuple(given["kwargs"]))
        if given.get("priority") and "cluster" in given:
            with self._noting_refusals():
                cluster = clusters.get(given["cluster"] or spec.options.get("cluster"))
                cluster.require_priority(int(given["priority"]), f"The job {spec.name}")

    @contextmanager
    def _noting_refusals(self) -> Iterator[None]:
        try:
            yield
        except JobMasterError as error:
            self.add_refusal(error)

    def options(self) -> dict[str, Any]:
        given = self.cleaned_data
        texts = {key: literal(given[key]) for key in ("tags", "idempotency_key")}
        return texts | {key: given[key] or None for key in ("run_after", "expires", "lane", "priority", "cluster")}
