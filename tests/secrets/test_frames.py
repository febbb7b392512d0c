"""Error reports show each frame's variables, so an enqueue that raises leaves no argument in jobmaster's."""

import traceback

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.views.debug import ExceptionReporter

import jobmaster
from jobmaster.exceptions import InvalidOption, InvalidPayload, UnknownJob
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
