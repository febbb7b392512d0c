"""Model fields that take values as the rest of the API does."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import models

from jobmaster.values import bounds
from jobmaster.values.durations import format_duration, parse_duration
from jobmaster.values.payload import PayloadDecoder, PayloadEncoder
from jobmaster.values.priority import Priority

if TYPE_CHECKING:
    _DurationField = models.DurationField[Any, Any]
    _SmallIntegerField = models.SmallIntegerField[Any, Any]
else:
    _DurationField, _SmallIntegerField = models.DurationField, models.SmallIntegerField


def payload_field(**options: Any) -> Any:
    return models.JSONField(encoder=PayloadEncoder, decoder=PayloadDecoder, blank=True, **options)


def cluster_field(**options: Any) -> "models.CharField[str, str]":
    """A name, not a foreign key: the cluster's row may be in another database, and every insert would lock it."""
    return models.CharField(max_length=bounds.SHORT_NAME_LENGTH, **options)


def key_field() -> "models.CharField[str | None, str | None]":
    return models.CharField(max_length=bounds.KEY_LENGTH, null=True, blank=True)


def _duration(value: Any) -> timedelta | None:
    try:
        return None if value in (None, "") else parse_duration(value, signed=True)
    except ValueError as error:
        raise ValidationError(str(error), code="invalid") from None


class DurationFormField(forms.DurationField):
    def prepare_value(self, value: Any) -> Any:
        return format_duration(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        return _duration(value)


class DurationField(_DurationField):
    """Also takes seconds, and text such as "1h30m"."""

    def to_python(self, value: Any) -> timedelta | None:
        return _duration(value)

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return super().get_db_prep_value(_duration(value), connection, prepared)

    def value_to_string(self, obj: models.Model) -> str:
        value = _duration(self.value_from_object(obj))
        return "" if value is None else format_duration(value)

    def formfield(self, *args: Any, **kwargs: Any) -> Any:
        return super().formfield(*args, **{"form_class": DurationFormField, **kwargs})


class PriorityField(_SmallIntegerField):
    """Also takes a priority's name."""

    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(Priority.parse(value) if isinstance(value, str) else value)
