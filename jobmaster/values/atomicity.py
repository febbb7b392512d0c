"""Jobs that commit together with what they write, and so must be stored in the database that they write to."""

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS

from jobmaster.exceptions import InvalidOption


def clean_atomic(given: object, *, is_async: bool) -> str:
    """The alias."""
    alias = DEFAULT_DB_ALIAS if given is True else given.strip() if isinstance(given, str) else None
    if alias not in settings.DATABASES:
        aliases = ", ".join(settings.DATABASES)
        raise InvalidOption(f"atomic: must be True, False or an alias in DATABASES ({aliases}), not {given!r:.60}")
    if is_async:
        raise InvalidOption("atomic: Django has no async transactions, so an async job cannot be atomic")
    return str(alias)
