from typing import TYPE_CHECKING, Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Any]
else:
    _ModelForm = forms.ModelForm


class PartialModelForm(_ModelForm):
    """A form whose fields depend on the user and the settings, for a model that checks all of its own.

    It writes only what was edited, and only over what it showed.
    """

    # A digest of each field as it was stored when the form was opened. The page must list it among its fields.
    as_opened = forms.CharField(label="", widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stored = forms.model_to_dict(self.instance, list(self.fields))
        # Keyed, because the values may be secrets. By the row too, or a guess could be tried out on another.
        salt = f"{__name__} {self.instance.pk}"
        self._digests = {
            name: f"{name}:{salted_hmac(salt, repr([name, value]), algorithm='sha256').hexdigest()[:16]}"
            for name, value in self.stored.items()
        }
        self.initial["as_opened"] = " ".join(self._digests.values())

    def clean(self) -> None:
        super().clean()
        if not self.instance.is_new:
            self._refuse_if_stale()
            # Text holds a duration only to the millisecond.
            for name in self.stored.keys() & self.cleaned_data.keys():
                field, stored = self.fields[name], self.stored[name]
                if isinstance(field, forms.DurationField) and self[name].data == field.prepare_value(stored):
                    self.cleaned_data[name] = stored

    def _refuse_if_stale(self) -> None:
        """The form posts every field, and so would put back what it showed over somebody else's change."""
        opened = self.cleaned_data.get("as_opened", "").split()
        if opened and (stale := [name for name, digest in self._digests.items() if digest not in opened]):
            message = _(
                "It has been changed since you opened this page (%(fields)s). Open it again, and redo your edit."
            )
            self.add_error(None, message % {"fields": ", ".join(str(self[name].label) for name in stale)})

    def add_error(self, field: str | None, error: Any) -> None:
        """The model may complain of a field that is not in the form, or of one that is already marked."""
        if field is not None or not hasattr(error, "error_dict"):
            super().add_error(field, error)
            return
        for name, errors in error.error_dict.items():
            if name == NON_FIELD_ERRORS or name not in self.errors:
                super().add_error(name if name in self.fields else None, errors)
