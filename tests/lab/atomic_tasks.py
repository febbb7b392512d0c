"""One of Django's tasks, for an alias with ATOMIC."""

from django.db import transaction

from tests.backend.framework import api
from tests.lab.models import Note


@api.task(backend="atomic")
def write(text):
    Note.objects.create(text=text)
    if text == "raises":
        raise ValueError(text)
    transaction.set_rollback(text == "rolls back")
