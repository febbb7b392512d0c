"""Celery's chains and chords in a storm, and the audit's checks on them.

A workflow has a name, which each of its tasks is given, and a note "workflow 0 NAME" that is committed with it.
"""

import time
from collections import Counter, defaultdict
from uuid import uuid4

from celery import chord, shared_task

from tests.lab.ledger import Ledger
from tests.lab.models import Note

_MEMBERS = range(3)
# What each task is given: a chain of two, whose second is tried again, then a chord's members, its body, and one more.
_GIVEN = {"first": 0, "second": 1, **{f"member {n}": 2 for n in _MEMBERS}, "body": [3] * len(_MEMBERS), "last": 1}


@shared_task(name="storm.task.part", bind=True, acks_late=True, reject_on_worker_lost=True, time_limit=600)
def part(task, given, *, workflow, role):
    Ledger().write("task", workflow=workflow, role=role, given=given)
    time.sleep(0.02)
    if role == "second" and not task.request.retries:
        raise task.retry(countdown=0.1)
    return 1 if role == "body" else given + 1


@shared_task(name="storm.task.once")
def once(*, workflow, role):
    Ledger().write("task", workflow=workflow, role=role, given=None)
    time.sleep(0.2)


def enqueue_workflow(using, rng, size):
    """Only beside the results' tables. From another database a crash may double a step."""
    if using.database == "default":
        name = uuid4().hex
        first, second, *members, body, last = (part.s(workflow=name, role=role) for role in _GIVEN)
        (first | second | chord(members, body) | last).delay(0)
        once.delay(workflow=name, role="once")
        Note.objects.create(text=f"workflow 0 {name}")
    return []


def _committed(evidence):
    notes = evidence.storm.site.query("SELECT text FROM lab_note WHERE text LIKE 'workflow %'")
    return {text.split()[-1] for (text,) in notes}


def workflows_have_each_task_once(evidence):
    jobs = defaultdict(Counter)
    for row in evidence.task_rows:
        if row.name.startswith("storm.task."):
            jobs[row.kwargs["workflow"]][row.kwargs["role"]] += 1
    committed = _committed(evidence)
    for name in committed | jobs.keys():
        if jobs[name] != Counter([*_GIVEN, "once"] if name in committed else []):
            yield None, f"the workflow {name} has the jobs {dict(jobs[name])}"


def tasks_were_given_their_due(evidence):
    """One without `acks_late` may be lost with its process, and is never repeated."""
    starts, committed = defaultdict(Counter), _committed(evidence)
    for start in evidence.task_starts:
        name, role = start["workflow"], start["role"]
        starts[name][role] += 1
        if name not in committed or start["given"] != _GIVEN.get(role):
            yield start["job"], f"is {role} of the workflow {name}, and ran with {start['given']}"
    for name in committed:
        if starts[name]["once"] > 1 or not starts[name].keys() >= _GIVEN.keys():
            yield None, f"the workflow {name} has the starts {dict(starts[name])}"


CHECKS = (workflows_have_each_task_once, tasks_were_given_their_due)
