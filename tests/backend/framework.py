"""What a project imports: from django.tasks, or from the backport before Django 6."""

from importlib import import_module

import django

PACKAGE = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
api, signals, exceptions = (import_module(PACKAGE + part) for part in ("", ".signals", ".exceptions"))
InvalidTask = exceptions.InvalidTask if django.VERSION >= (6, 0) else exceptions.InvalidTaskError
IMMEDIATE = {"BACKEND": f"{PACKAGE}.backends.immediate.ImmediateBackend"}


def backend(**options):
    return {"BACKEND": "jobmaster.backend.JobMasterBackend", "QUEUES": [], "OPTIONS": options}
