from importlib import import_module

from django.conf import settings

from tests.benchmarks.project import jobs


def _definition(kind):
    modules = [jobs, *map(import_module, getattr(settings, "JOBMASTER", {}).get("IMPORTS", []))]
    return next(getattr(module, kind) for module in modules if hasattr(module, kind))


def enqueue(kind, number):
    _definition(kind).enqueue(number)


def enqueue_many(kind, numbers):
    _definition(kind).enqueue_many((number,) for number in numbers)
