"""What a call becomes."""

import asyncio
import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from celery import Celery, chord
from celery.exceptions import WorkerLostError
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from kombu import Exchange, Queue
from kombu.common import Broadcast

import jobmaster
from jobmaster import Priority
from jobmaster.api import registry
from jobmaster.exceptions import InvalidOption, InvalidPayload, PayloadTooLarge
from jobmaster.models import Failure, Job
from jobmaster.queries.payloads import Masking
from jobmaster.store.upkeep.reencryption import reencrypt
from jobmaster.testing import drain
from tests.lab import jobs
from tests.lab.on_celery import tasks

pytestmark = pytest.mark.usefixtures("app")
CARD = "4242-4242-4242-4242"


def nothing():
    pass


@pytest.fixture
def other_app():
    """Makes an app with a configuration of its own."""
    made = []

    def make(**conf):
        made.append(Celery("other", broker="jobmaster://", set_as_current=True))
        made[-1].conf.update(conf)
        return made[-1]

    yield make
    for app in made:
        app.conf.broker_url = "memory://"


def test_a_call_is_rolled_back_with_its_transaction():
    with transaction.atomic():
        tasks.add.delay(1, 1)
        transaction.set_rollback(True)
    assert not Job.objects.exists()


def test_the_admin_finds_a_task_by_its_id_and_never_shows_its_message(admin_client):
    tasks.add.delay(1, 1)
    task_id = tasks.log_in.delay("ann", "correct horse battery").id
    job = Job.objects.get(reference=task_id)
    found = admin_client.get("/admin/jobmaster/job/", {"q": task_id}, follow=True).content.decode()
    assert str(job.pk) in found and str(Job.objects.exclude(pk=job.pk).get().pk) not in found
    page = admin_client.get(f"/admin/jobmaster/job/{job.pk}/change/", follow=True).content.decode()
    assert task_id in page and "ann" in page and "horse" not in page


def test_a_call_from_async_code_works(transactional_db):
    async def send():
        result = tasks.add.delay(1, 1)
        return result.id, result.state

    assert asyncio.run(send()) == (Job.objects.get().reference, "PENDING")


def test_a_call_below_async_to_sync_is_in_the_callers_transaction():
    async def send():
        tasks.add.delay(1, 1)

    with transaction.atomic():
        async_to_sync(send)()
        assert Job.objects.exists()
        transaction.set_rollback(True)
    assert not Job.objects.exists()


def test_the_task_gets_its_arguments_as_they_were_sent(ledger):
    args = ({"longer": 1, "a": 2.0}, "nul\0", b"\xff", math.inf, 10**400, "x" * 200_000, list(range(9000)))
    kwargs = {"when": date(2030, 1, 2), "id": uuid4(), "$type": Decimal("1.10")}
    tasks.echo.apply_async(args, kwargs, compression="zlib")
    job = Job.objects.get()
    assert (job.args[0], job.args[2], job.kwargs) == (args[0], "<1 bytes>", kwargs)
    assert job.args[5].endswith("(200000 characters)") and job.args[6][-1].endswith(" more")
    drain()
    assert ledger.labels("echo") == [repr((args, kwargs))]


def test_an_argument_that_is_changed_on_the_job_is_the_one_that_the_task_gets(ledger):
    tasks.echo.delay(b"\xff", 1, kept=b"\xfe", changed=1, dropped=1)
    job = Job.objects.get()
    job.args[1], job.kwargs = 2, {"kept": job.kwargs["kept"], "changed": 2}
    job.save()
    drain()
    assert ledger.labels("echo") == [repr(((b"\xff", 2), {"kept": b"\xfe", "changed": 2}))]


def test_a_message_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("jobmaster.integrations.celery.messages.MOST_BYTES", 1000)
    with pytest.raises(PayloadTooLarge, match="the most is 1000"):
        tasks.echo.delay("x" * 1000)


def test_a_chords_body_may_be_larger_than_a_jobs_arguments(ledger):
    chord([tasks.echo.s("x" * 70_000) for _ in range(3)], tasks.length.s())()
    drain()
    assert ledger.labels("length") == [3]


def test_pickle_is_read_only_if_it_is_accepted(settings, ledger):
    refused = tasks.echo.apply_async(({1, 2},), serializer="pickle")
    drain(raise_errors=False)
    assert isinstance(refused.result, WorkerLostError) and "ContentDisallowed" in str(refused.result)
    assert ledger.entries() == []

    settings.CELERY_ACCEPT_CONTENT = ["json", "pickle"]
    tasks.length.apply_async(({1, 2},), serializer="pickle")
    assert [job.args for job in drain()] == [["<set>"]]
    assert ledger.labels("length") == [2]


def test_celerys_options_become_the_jobs():
    eta = datetime.now(UTC) + timedelta(hours=1)
    tasks.limited.apply_async(eta=eta, expires=eta + timedelta(hours=1), queue="mail")
    job = Job.objects.get()
    assert (job.status, job.run_after, job.expires_at, job.lane) == ("held", eta, eta + timedelta(hours=1), "mail")
    assert (job.timeout.seconds, job.rate_limit, job.rate_period.seconds) == (90, 1, 2)
    tasks.limited.apply_async(time_limit=5, task_id="mine", unknown=object())
    assert Job.objects.get(reference="mine").timeout.seconds == 5


@pytest.mark.parametrize(
    ("conf", "levels"),
    [
        ({}, {None: "MEDIUM", 0: "MEDIUM", 3: "LOW", 9: "VERY_LOW"}),
        ({"task_default_priority": 5}, {5: "MEDIUM", 0: "CRITICAL", 3: "HIGH", 6: "LOW"}),
        ({"task_queue_max_priority": 10}, {0: "MEDIUM", 2: "HIGH", 10: "CRITICAL"}),
    ],
)
def test_priorities_run_as_on_redis_unless_the_queue_is_set_up_for_rabbitmq(other_app, conf, levels):
    task = other_app(**conf).task(name="ranked", shared=False)(nothing)
    ids = {number: task.apply_async(priority=number).id for number in levels}
    assert {n: Priority(Job.objects.get(reference=task_id).priority).name for n, task_id in ids.items()} == levels


def test_routes_and_exchanges_choose_the_lane(other_app):
    feeds = Queue("feeds", Exchange("topics", type="topic"), routing_key="feed.#")
    app = other_app(task_queues=[Queue("celery"), feeds, Broadcast("all")], task_routes={"mail.*": {"queue": "mail"}})
    send, fetch = (app.task(name=name, shared=False)(nothing) for name in ("mail.send", "fetch"))
    send.delay()
    fetch.apply_async(exchange="topics", routing_key="feed.import")
    assert dict(Job.objects.values_list("name", "lane")) == {"mail.send": "mail", "fetch": "feeds"}
    assert registry.definitions["mail.send"].spec.options["lane"] == "mail"
    with app.connection() as connection:
        assert connection.default_channel.queue_declare("mail", passive=True).message_count == 1
    with pytest.raises(InvalidOption, match="No queue"):
        fetch.apply_async(exchange="topics", routing_key="video.import")
    with pytest.raises(InvalidOption, match="broadcast"):
        fetch.apply_async(queue="all")


def test_a_task_takes_jobmasters_options_and_an_absorbed_call_shares_the_result():
    first, second = tasks.refresh.delay(7), tasks.refresh.delay(order_id=7)
    assert Job.objects.tagged("order:7").count() == 1
    in_a_chain = (tasks.refresh.s(7) | tasks.add.s(1)).delay()
    tasks.add.apply_async((1, 1), jobmaster={"lane": "chosen"})
    assert sorted(job.lane for job in drain()) == ["celery", "celery", "celery", "chosen"]
    assert (first.get(timeout=1), second.get(timeout=1), in_a_chain.get(timeout=1)) == (7, 7, 8)


def test_no_key_is_made_of_a_stand_in():
    with pytest.raises(InvalidPayload, match="stand-in"):
        tasks.refresh.delay(b"\xff")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"retry_on": OSError}, "autoretry_for"), ({"shared": True}, "acks_late"), ({"lame": 1}, "lame"), ("x", "dict")],
)
def test_a_wrong_option_names_the_task(other_app, options, cause):
    task = other_app().task(name="wrong", shared=False, jobmaster=options)(nothing)
    with pytest.raises(InvalidOption, match=f"The task wrong: .*{cause}"):
        task.delay()


def test_a_task_may_not_have_a_jobs_name(other_app):
    task = other_app().task(name=jobs.echo.name, shared=False)(nothing)
    with pytest.raises(ImproperlyConfigured, match="both a Celery task and a job"):
        task.delay()


def test_a_task_that_has_become_a_job_can_still_be_sent_by_name(app):
    jobmaster.job(name="was.a.task")(lambda text: len(text))
    app.send_task("was.a.task", ["x" * 20_000])
    assert [job.result for job in drain()] == [20_000]
    with pytest.raises(InvalidPayload, match="is a job and not a task"):
        app.send_task("was.a.task", ["x"], link=tasks.echo.s())


def test_a_job_does_not_run_on_the_copy_of_a_messages_arguments(app):
    app.send_task("was.a.task", ["x" * 20_000])
    jobmaster.job(name="was.a.task")(lambda text: len(text))
    with pytest.raises(InvalidPayload, match="another library's message"):
        drain()


def test_a_positional_secret_is_masked_by_the_tasks_signature(caplog):
    tasks.log_in.delay("ann", "correct horse battery")
    (job,) = drain(raise_errors=False)
    assert Masking(job.name, job).call()["args"] == ["ann", "********"]
    assert "ann cannot use ********" in job.error
    assert "horse" not in Failure.objects.get().traceback + caplog.text


def test_arguments_that_the_caller_hides_from_celerys_logs_are_not_shown(ledger):
    tasks.echo.apply_async((CARD,), argsrepr="(<card>,)")
    assert [job.args for job in drain()] == [["********"]]
    assert CARD in ledger.labels("echo")[0]


def test_secret_arguments_are_stored_nowhere_in_plain_text_and_follow_a_new_key(settings, celery_models):
    direct = tasks.charge.delay(5, CARD)
    later = (tasks.add.s(1, 1) | tasks.charge.s(CARD)).delay()
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "another", [settings.SECRET_KEY]
    assert reencrypt()["jobs"] == {"reencrypted": 2}
    settings.SECRET_KEY_FALLBACKS = []
    drain(raise_errors=False)
    assert (str(direct.result), str(later.result)) == ("******** cannot pay 5", "******** cannot pay 2")
    assert CARD not in str([list(model.objects.values()) for model in (Job, Failure, *celery_models)])


def test_what_is_not_offered_says_so(app, other_app):
    with pytest.raises(NotImplementedError, match="not 'active'"):
        app.control.inspect().active()
    with pytest.raises(NotImplementedError, match="Cancel the jobs"):
        app.control.purge()
    with pytest.raises(InvalidOption, match="task_protocol = 2"):
        other_app(task_protocol=1).send_task("old")


def test_a_check_warns_if_celery_has_another_broker(monkeypatch):
    assert not [message for message in run_checks(databases=[]) if message.id == "jobmaster_celery.W001"]
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    assert [message for message in run_checks(databases=[]) if message.id == "jobmaster_celery.W001"]


def test_a_check_warns_while_django_celery_beat_is_installed(monkeypatch):
    from jobmaster.integrations.celery.checks import check_periodic_tasks

    assert check_periodic_tasks() == []
    monkeypatch.setattr("django.apps.apps.is_installed", lambda name: name == "django_celery_beat")
    assert [message.id for message in check_periodic_tasks()] == ["jobmaster_celery.W002"]
