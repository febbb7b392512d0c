"""Django's own fields, except that `dumpdata` and `loaddata` lose nothing. Migrations see the plain ones."""

import json
import re
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from django.core.serializers import python, xml_serializer
from django.db import models

from jobmaster.models.django_internals import is_called_by
from jobmaster.values import payload

Set = TypeVar("Set", contravariant=True)
Get = TypeVar("Get", covariant=True)

if TYPE_CHECKING:
    from django.db.models import DateTimeField as _DateTimeField
    from django.db.models import TextField as _TextField
else:

    class _DateTimeField(models.DateTimeField, Generic[Set, Get]): ...

    class _TextField(models.TextField, Generic[Set, Get]): ...


_ESCAPED = "jobmaster-json:"
# Django strips the text that it reads from XML. XML cannot hold most control characters, and rewrites "\r".
_UNSAFE_IN_XML = re.compile(rf"\A\s|\s\Z|[\x00-\x08\x0b-\x1f\ufffe\uffff]|\A{_ESCAPED}")


def _plain(deconstructed: Any, kind: str) -> Any:
    name, _, args, options = deconstructed
    return name, f"django.db.models.{kind}", args, options


class DateTimeField(_DateTimeField[Set, Get]):
    def deconstruct(self) -> Any:
        return _plain(super().deconstruct(), "DateTimeField")

    def value_from_object(self, obj: models.Model) -> Any:
        """Given a datetime, Django's JSON would cut it to milliseconds."""
        value = super().value_from_object(obj)
        return self.value_to_string(obj) if value and is_called_by(python.Serializer) else value


class TextField(_TextField[Set, Get]):
    def deconstruct(self) -> Any:
        return _plain(super().deconstruct(), "TextField")

    def value_to_string(self, obj: models.Model) -> str:
        text = super().value_to_string(obj)
        is_unsafe = is_called_by(xml_serializer.Serializer) and _UNSAFE_IN_XML.search(text)
        return _ESCAPED + json.dumps(text) if is_unsafe else text

    def to_python(self, value: Any) -> Any:
        if isinstance(value, str) and value.startswith(_ESCAPED) and is_called_by(xml_serializer.Deserializer):
            return json.loads(value.removeprefix(_ESCAPED))
        return super().to_python(value)


class PayloadField(models.JSONField):
    """A dump has the value as it is stored, with its types tagged. Only XML would use the encoder by itself."""

    def deconstruct(self) -> Any:
        return _plain(super().deconstruct(), "JSONField")

    def value_from_object(self, obj: models.Model) -> Any:
        """Django would not ask for the text of a bare date or Decimal."""
        value = super().value_from_object(obj)
        return payload.to_json(value) if is_called_by(python.Serializer) else value

    def value_to_string(self, obj: models.Model) -> Any:
        value = self.value_from_object(obj)
        return payload.to_json(value) if is_called_by(python.Serializer) else value

    def to_python(self, value: Any) -> Any:
        if is_called_by(python.Deserializer):
            # YAML has dates of its own.
            return payload.loads(json.dumps(value, default=payload.to_json))
        return value
