"""The job table's columns, for statements that are written by hand."""

from datetime import timedelta
from typing import Any

from django.db.models import Field, JSONField

from jobmaster.models import Job

# Values by column. JSON columns hold their text, and ids their hex digits.
Columns = dict[str, Any]

FIELDS: "dict[str, Field[Any, Any]]" = {field.attname: field for field in Job._meta.concrete_fields}
JSON_COLUMNS = frozenset(name for name, field in FIELDS.items() if isinstance(field, JSONField))
# A new job may have these as times from now.
MAY_BE_DELAYS = ("run_after", "expires_at")
DEFAULTS: Columns = {
    name: field.get_default()
    for name, field in FIELDS.items()
    if not field.null and field.has_default() and not callable(field.default)
}


def is_delay(column: str, value: object) -> bool:
    return column in MAY_BE_DELAYS and isinstance(value, timedelta)


def sql_names(*names: str) -> str:
    return ", ".join([str(FIELDS[name].column) for name in names])
