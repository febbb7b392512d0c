"""Model fields that take values as the rest of the API does."""

from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import models

from jobmaster.models.django_internals import is_subquery
from jobmaster.models.exact_fields import PayloadField
from jobmaster.values import bounds
from jobmaster.values.durations import format_age, format_duration, parse_age, parse_duration
from jobmaster.values.options import NEVER, format_timeout
from jobmaster.values.payload import PayloadDecoder, PayloadEncoder
from jobmaster.values.priority import Priority

if TYPE_CHECKING:
    _DurationField = models.DurationField[Any, Any]
    _SmallIntegerField = models.SmallIntegerField[Any, Any]
else:
    _DurationField, _SmallIntegerField = models.DurationField, models.SmallIntegerField


def payload_field(**options: Any) -> Any:
    return PayloadField(encoder=PayloadEncoder, decoder=PayloadDecoder, blank=True, **options)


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


def _timeout(value: Any) -> timedelta | None:
    return _duration(NEVER if isinstance(value, str) and value.strip().lower() == "never" else value)


class DurationFormField(forms.DurationField):
    def prepare_value(self, value: Any) -> Any:
        return format_duration(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        return _duration(value)


class AgeFormField(DurationFormField):
    def prepare_value(self, value: Any) -> Any:
        return format_age(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        try:
            return None if value is None or not str(value).strip() else parse_age(value)
        except ValueError as error:
            raise ValidationError(str(error), code="invalid") from None


class TimeoutFormField(DurationFormField):
    def prepare_value(self, value: Any) -> Any:
        return format_timeout(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        return _timeout(value)


class DurationField(_DurationField):
    """Also takes seconds, and text such as "1h30m"."""

    def to_python(self, value: Any) -> timedelta | None:
        return _timeout(value) if self.name == "timeout" else _duration(value)

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return super().get_db_prep_value(self.to_python(value), connection, prepared)

    def value_to_string(self, obj: models.Model) -> str:
        value = self.to_python(self.value_from_object(obj))
        if value is None:
            return ""
        return f"{value.total_seconds():f}" if value.microseconds % 1000 else format_duration(value)

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        """As seconds, since psycopg reads intervals in one IntervalStyle only. An outer query needs the interval."""
        is_interval = compiler.connection.features.has_native_duration_field
        return f"extract(epoch FROM {sql})" if is_interval and not is_subquery(compiler) else sql, params

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return timedelta(microseconds=int(value * 1_000_000)) if isinstance(value, Decimal) else value

    def formfield(self, *args: Any, **kwargs: Any) -> Any:
        form_class = {"timeout": TimeoutFormField, "retention_ttl": AgeFormField}.get(self.name, DurationFormField)
        return super().formfield(*args, **{"form_class": form_class, **kwargs})


class PriorityField(_SmallIntegerField):
    """Also takes a priority's name."""

    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(Priority.parse(value) if isinstance(value, str) else value)
