import pytest
from celery import chain, chord, group
from celery.exceptions import TimeoutError as NotYet
from django.db import transaction
from kombu.exceptions import EncodeError

from jobmaster.coordinator.loop import exhaust
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.testing import drain
from tests.lab.on_celery import tasks

pytestmark = pytest.mark.usefixtures("app")


def purge():
    from jobmaster.integrations.celery.retention import DUTY

    exhaust(DUTY, clusters.get(None))


def test_waiting_in_the_transaction_that_sent_the_task_raises(transactional_db):
    earlier = tasks.add.delay(1, 1)
    with transaction.atomic():
        with pytest.raises(NotYet):
            earlier.get(timeout=0.01)
        for canvas in (tasks.add.s(1, 1), group(tasks.add.s(1, 1)), tasks.add.s(1, 1) | tasks.add.s(1)):
            with pytest.raises(transaction.TransactionManagementError, match="cannot start until it commits"):
                canvas.delay().get(timeout=1)
    with pytest.raises(NotYet):
        earlier.get(timeout=0.01)


def test_a_group_can_be_saved_restored_and_forgotten(app):
    result = group(tasks.add.s(number, 1) for number in range(3)).delay()
    result.save()
    drain()
    assert app.GroupResult.restore(result.id).get(timeout=1) == [1, 2, 3]
    result.forget()
    assert app.AsyncResult(result[0].id).state == "PENDING"


def test_a_success_is_never_overwritten(app):
    app.backend.store_result("done", 1, "SUCCESS")
    app.backend.mark_as_failure("done", ValueError())
    assert app.AsyncResult("done").get(timeout=1) == 1


def test_a_result_that_is_the_first_write_of_a_transaction_is_rolled_back_with_it(app, transactional_db):
    with transaction.atomic():
        app.backend.store_result("undone", 1, "SUCCESS")
        transaction.set_rollback(True)
    assert app.AsyncResult("undone").state == "PENDING"


def test_a_result_past_the_limit_fails_its_task(monkeypatch):
    monkeypatch.setattr("jobmaster.integrations.celery.backend.MOST_BYTES", 50_000)
    result = tasks.echo.delay("x" * 50_000)
    drain(raise_errors=False)
    assert isinstance(result.result, EncodeError)


def test_a_members_result_is_not_stored_without_its_count(monkeypatch):
    def fail(*args, **kwargs):
        raise SystemExit

    body = chord([tasks.add.s(1, 1)], tasks.total.s())()
    monkeypatch.setattr("jobmaster.integrations.celery.chords.count", fail)
    with pytest.raises(SystemExit):
        drain()
    assert body.parent[0].state == "PENDING"


@pytest.mark.slow
def test_a_chord_of_a_thousand(worker):
    with transaction.atomic():
        body = chord([tasks.echo.s("x" * 200) for _ in range(1000)], tasks.echo.s())()
    worker()
    assert body.get(timeout=240, follow_parents=False) == ["x" * 200] * 1000
    assert Job.objects.count() == 1001


@pytest.mark.parametrize(("result_expires", "retention"), [(3600, None), (None, "1h"), (86_400, "1h")])
def test_results_are_purged_but_not_a_chord_that_still_waits(
    app, settings, configure, celery_models, result_expires, retention
):
    settings.CELERY_RESULT_EXPIRES = result_expires
    configure(CLUSTERS={"default": {"RETENTION_TTL": retention}})
    chord([tasks.add.s(1, 1)], tasks.total.s())()
    waiting = chord([tasks.add.s(1, 1), tasks.add.s(2, 2).set(countdown=3 * 3600)], tasks.total.s())()

    def counts():
        purge()
        return {model.__name__: model.objects.count() for model in celery_models}

    drain(advance="59m")
    assert counts() == {"Entry": 3, "Chord": 2, "ChordPart": 1}
    drain(advance="2m")
    assert counts() == {"Entry": 0, "Chord": 1, "ChordPart": 1}
    drain(advance="3h")
    assert waiting.get(timeout=1) == 6


def test_a_chord_that_outlasts_the_results_keeps_its_nesting():
    inner = chain(tasks.add.s(1, 0), group(tasks.add.s(1), tasks.add.s(2)))
    nested = chord([tasks.add.s(0, 0).set(countdown=3 * 86_400), inner], tasks.echo.s()).delay()
    drain(advance="2d")
    purge()
    drain(advance="2d")
    assert nested.get(timeout=1, follow_parents=False) == [0, [2, 3]]
