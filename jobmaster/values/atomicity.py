"""Jobs that commit together with what they write, and so must be stored in the database that they write to."""

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS

from jobmaster.exceptions import InvalidOption
from jobmaster.values.options import Options


def clean_databases(atomic: object, step_database: object, *, is_async: bool) -> Options:
    """They go among a definition's options, to be published with them."""
    if atomic is False:
        return {} if step_database is None else {"step_database": _alias("step_database: must be", step_database)}
    if is_async:
        raise InvalidOption("atomic: Django has no async transactions, so an async job cannot be atomic")
    if step_database is not None:
        raise InvalidOption("step_database: an atomic job is one transaction, and cannot have steps")
    return {"atomic": _alias("atomic: must be True, False or", DEFAULT_DB_ALIAS if atomic is True else atomic)}


def _alias(rule: str, given: object) -> str:
    if not isinstance(given, str) or given.strip() not in settings.DATABASES:
        raise InvalidOption(f"{rule} an alias in DATABASES ({', '.join(settings.DATABASES)}), not {given!r:.60}")
    return given.strip()
