"""Error reports show each frame's variables, so an enqueue or a save that raises leaves no argument in jobmaster's."""

import traceback

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.urls import reverse
from django.views.debug import ExceptionReporter

import jobmaster
from jobmaster.exceptions import InvalidOption, InvalidPayload, InvalidSchedule, UnknownJob
from jobmaster.models import Job, Schedule
from tests.secrets.stored import CARD

pytestmark = pytest.mark.django_db


async def enqueue_later(charge):
    await charge.aenqueue(1, card=CARD, unknown=2)


async def enqueue_later_by_name():
    await jobmaster.aenqueue("charge", [1, [CARD, object()]])


def enqueue_in_an_outage(charge):
    with connection.execute_wrapper(lambda *_: 1 / 0):
        charge.enqueue(1, CARD)


WAYS = {
    "a call that does not fit": (InvalidPayload, lambda charge: charge.enqueue(1, CARD, 2)),
    "a value that cannot be stored": (InvalidPayload, lambda charge: charge.enqueue(1, card=[CARD, object()])),
    "the database": (ZeroDivisionError, enqueue_in_an_outage),
    "many": (InvalidPayload, lambda charge: charge.enqueue_many([(1, CARD), {"card": CARD}])),
    "an unknown name": (UnknownJob, lambda _: jobmaster.enqueue("chrage", [1, CARD])),
    "a wrong option": (InvalidOption, lambda _: jobmaster.enqueue("charge", kwargs={"card": CARD}, lane=7)),
    "async": (InvalidPayload, lambda charge: async_to_sync(enqueue_later)(charge)),
    "async by name": (InvalidPayload, lambda _: async_to_sync(enqueue_later_by_name)()),
}


def variables_of(error):
    """With those of exceptions that it does not print as its cause."""
    while error:
        yield from (repr(dict(frame.f_locals)) for frame, _ in traceback.walk_tb(error.__traceback__))
        error = error.__context__


@pytest.mark.parametrize(("kind", "enqueue"), WAYS.values(), ids=WAYS)
def test_no_frame_of_a_failed_enqueue_has_the_secret(charge, kind, enqueue):
    with pytest.raises(kind) as raised:
        enqueue(charge)
    assert not [text for text in variables_of(raised.value) if CARD in text]
    assert "enqueue" in ExceptionReporter(None, kind, raised.value, raised.tb).get_traceback_text()


def test_the_projects_own_frames_keep_their_variables(charge):
    def items():
        order = "the last"
        yield 1, CARD
        raise KeyError(order)

    with pytest.raises(KeyError) as raised:
        charge.enqueue_many(items())
    assert list(variables_of(raised.value))[-1] == "{'order': 'the last'}"


def save_changed(charge):
    waiting = charge.enqueue(1, CARD)
    waiting.args = [1, CARD, 2]
    waiting.save()


def update(charge):
    charge.enqueue(1, CARD)
    Job.objects.all().update(args=[1, [CARD, object()]])


def signal(charge):
    charge.enqueue(1, CARD).signal("paid", {"token": CARD, "by": object()})


def schedule(charge):
    return Schedule(name="monthly", job_name=charge.name, every="1mo", args=[1, [CARD, object()]])


WRITES = {
    "a job's save": save_changed,
    "a new job": lambda charge: Job(name=charge.name, args=[1, [CARD, object()]]).save(),
    "an update": update,
    "a signal": signal,
    "a schedule's save": lambda charge: schedule(charge).save(),
    "many schedules": lambda charge: Schedule.objects.bulk_create([schedule(charge)]),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_nor_does_one_of_a_failed_write(charge, write):
    with pytest.raises((InvalidPayload, InvalidSchedule)) as raised:
        write(charge)
    assert not [text for text in variables_of(raised.value) if CARD in text]


def test_nor_does_one_of_a_form_in_the_admin(charge, admin_client):
    def break_inserts(execute, sql, *more):
        return 1 / 0 if sql.startswith("INSERT") and "jobmaster_job" in sql else execute(sql, *more)

    form = {"name": charge.name, "cluster": "default", "args": f'[1, "{CARD}"]', "kwargs": "{}", "metadata": "{}"}
    with connection.execute_wrapper(break_inserts), pytest.raises(ZeroDivisionError) as raised:
        admin_client.post(reverse("admin:jobmaster_job_add"), form)
    frames = [frame for frame, _ in traceback.walk_tb(raised.tb)]
    from_the_view = frames[[frame.f_code.co_name for frame in frames].index("served") :]
    assert not [frame for frame in from_the_view if CARD in repr(dict(frame.f_locals))]
