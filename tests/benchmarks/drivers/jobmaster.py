from tests.benchmarks.project import jobs


def enqueue(kind, number):
    getattr(jobs, kind).enqueue(number)


def enqueue_many(kind, numbers):
    getattr(jobs, kind).enqueue_many((number,) for number in numbers)
