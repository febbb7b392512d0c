from typing import TYPE_CHECKING, Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext_lazy as _

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Any]
else:
    _ModelForm = forms.ModelForm


class PartialModelForm(_ModelForm):
    """A form whose fields depend on the user and the settings, for a model that checks all of its own."""

    # A digest of what was stored when the form was opened. The page must list it among its fields.
    as_opened = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        stored = sorted(forms.model_to_dict(self.instance, list(self.fields)).items())
        # Keyed, because the values may be secrets.
        self._as_stored = self.initial["as_opened"] = salted_hmac(
            __name__, repr(stored), algorithm="sha256"
        ).hexdigest()

    def clean(self) -> None:
        """The form posts every field, and so would put back what it showed over somebody else's change."""
        super().clean()
        if not self.instance.is_new and self.cleaned_data.get("as_opened") not in ("", None, self._as_stored):
            self.add_error(
                None, _("It has been changed since you opened this page. Open it again, and redo your edit.")
            )

    def add_error(self, field: str | None, error: Any) -> None:
        """The model may complain of a field that is not in the form, or of one that is already marked."""
        if field is not None or not hasattr(error, "error_dict"):
            super().add_error(field, error)
            return
        for name, errors in error.error_dict.items():
            if name == NON_FIELD_ERRORS or name not in self.errors:
                super().add_error(name if name in self.fields else None, errors)
