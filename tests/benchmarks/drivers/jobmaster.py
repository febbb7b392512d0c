from importlib import import_module

from tests.benchmarks.project import jobs


def _definition(kind):
    return getattr(jobs, kind, None) or getattr(import_module("tests.benchmarks.project.waiting"), kind)


def enqueue(kind, number):
    _definition(kind).enqueue(number)


def enqueue_many(kind, numbers):
    _definition(kind).enqueue_many((number,) for number in numbers)
