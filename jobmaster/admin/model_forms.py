from typing import TYPE_CHECKING, Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Any]
else:
    _ModelForm = forms.ModelForm


class PartialModelForm(_ModelForm):
    """A form whose fields depend on the user and the settings, for a model that checks all of its own."""

    def add_error(self, field: str | None, error: Any) -> None:
        """The model may complain of a field that is not in the form, or of one that is already marked."""
        if field is not None or not hasattr(error, "error_dict"):
            super().add_error(field, error)
            return
        for name, errors in error.error_dict.items():
            if name == NON_FIELD_ERRORS or name not in self.errors:
                super().add_error(name if name in self.fields else None, errors)
