"""A form is applied once, and never after the session has ended."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client

from jobmaster.admin import once
from jobmaster.coordinator.loop import run_once
from jobmaster.models import Cluster, CountedBatch, Job, Schedule, SentForm
from jobmaster.signals import before_enqueue
from jobmaster.store.cluster import clusters
from tests.admin.pages import ADMIN, answer, form_data, said
from tests.admin.test_permissions import changes, state
from tests.lab import jobs
from tests.monitoring.states import ago, finished
from tests.store.rows import hourly
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.django_db
ADD = f"{ADMIN}job/add/"
AGAIN = "This form was sent more than once. It was applied only the first time."


def enqueueing(client):
    return form_data(client.get(ADD)) | {"name": jobs.nothing.name}


@pytest.fixture
def on_enqueue():
    receivers = []
    yield lambda receiver: (receivers.append(receiver), before_enqueue.connect(receiver))
    for receiver in receivers:
        before_enqueue.disconnect(receiver)


def test_a_form_sent_twice_enqueues_once_and_says_the_same(admin_client):
    data = enqueueing(admin_client)
    first, second = (admin_client.post(ADD, data, follow=True) for _ in range(2))
    assert (said(first), said(second)) == ("Enqueued 1 job.", f"Enqueued 1 job. {AGAIN}")
    assert first.redirect_chain == second.redirect_chain and Job.objects.count() == 1
    admin_client.post(ADD, data | {"lane": "mail"})
    admin_client.post(ADD, enqueueing(admin_client))
    assert Job.objects.count() == 3


def test_a_trigger_sent_twice_runs_once(admin_client):
    data = form_data(admin_client.get(f"{ADMIN}schedule/{hourly().pk}/change/")) | {"action": "trigger"}
    for _ in range(2):
        admin_client.post(f"{ADMIN}schedule/act/", data)
    assert Job.objects.count() == 1


@pytest.mark.parametrize(
    ("model", "typed"),
    [(Cluster, {"name": "new"}), (Schedule, {"name": "new", "job_name": jobs.nothing.name, "every": "1h"})],
)
def test_djangos_own_forms_are_applied_once_too(admin_client, model, typed):
    url = f"{ADMIN}{model._meta.model_name}/add/"
    data = form_data(admin_client.get(url)) | typed
    admin_client.post(url, data)
    page = admin_client.post(url, data, follow=True)
    assert said(page).count("was added successfully") == 1 and "&lt;a href" not in page.text
    assert said(page).endswith(AGAIN)


def test_a_second_yes_tells_what_the_first_did(admin_client):
    finished(3)
    yes = answer(admin_client.post(f"{ADMIN}job/act/", {"action": "retry", "everything": "on"}))
    admin_client.post(*yes)
    admin_client.cookies.pop("messages")
    assert said(admin_client.post(*yes, follow=True)) == f"Retried 3 jobs. {AGAIN}"


def test_a_form_that_came_back_with_an_error_may_be_sent_again(admin_client):
    data = enqueueing(admin_client) | {"cluster": "late"}
    assert admin_client.post(ADD, data).status_code == 200
    Cluster.objects.create(name="late")
    assert admin_client.post(ADD, data).status_code == 302 and Job.objects.count() == 1


def test_a_form_that_was_forbidden_may_be_sent_again_with_leave(admin_client, admin_user):
    data, user = enqueueing(admin_client), type(admin_user).objects.filter(pk=admin_user.pk)
    user.update(is_superuser=False)
    assert admin_client.post(ADD, data).status_code == 403
    user.update(is_superuser=True)
    assert said(admin_client.post(ADD, data, follow=True)) == "Enqueued 1 job."


def test_a_request_that_gave_its_form_back_leaves_the_next_one_alone(admin_client, monkeypatch):
    give_back, take = once.sent_forms.give_back, once.sent_forms.take
    monkeypatch.setattr(once.sent_forms, "give_back", lambda form_id: (give_back(form_id), take(form_id)))
    assert admin_client.post(ADD, enqueueing(admin_client) | {"cluster": "nowhere"}).status_code == 200
    assert SentForm.objects.get().reply is None


def test_a_request_that_broke_off_is_not_repeated_unseen(admin_client, on_enqueue):
    on_enqueue(lambda **kwargs: 1 / 0)
    data = enqueueing(admin_client)
    with pytest.raises(ZeroDivisionError):
        admin_client.post(ADD, data)
    assert "Look before you redo it" in said(admin_client.post(ADD, data, follow=True))


@pytest.mark.django_db(transaction=True)
def test_a_repeat_that_overtakes_the_first_request_waits_for_its_outcome(
    admin_client, admin_user, on_enqueue, monkeypatch
):
    data, is_inside, is_waiting = enqueueing(admin_client), threading.Event(), threading.Event()
    on_enqueue(lambda **kwargs: (is_inside.set(), is_waiting.wait(PATIENCE)))
    find = once.sent_forms.find
    monkeypatch.setattr(once.sent_forms, "find", lambda form_id: (find(form_id), is_waiting.set())[0])
    other = Client()
    other.force_login(admin_user)

    def send():
        with closing(connection):
            return other.post(ADD, data).url

    with ThreadPoolExecutor() as pool:
        first = pool.submit(send)
        assert is_inside.wait(PATIENCE)
        assert admin_client.post(ADD, data).url == first.result() == f"{ADMIN}job/{Job.objects.get().pk}/change/"


def test_what_is_remembered_is_forgotten_in_time(admin_client):
    finished(2)
    admin_client.post(*answer(admin_client.post(f"{ADMIN}job/act/", {"action": "retry", "everything": "on"})))
    run_once(clusters.get())
    assert SentForm.objects.get().keep_until < ago(days=-7) + timedelta(minutes=1) and CountedBatch.objects.exists()
    for model in (SentForm, CountedBatch):
        model.objects.update(keep_until=ago(minutes=1))
    run_once(clusters.get())
    assert not SentForm.objects.exists() and not CountedBatch.objects.exists()


def test_after_the_session_has_ended_nothing_is_done_and_the_login_leads_back(client, admin_client):
    posts = changes()
    before = state()
    for name, (_, path, data) in posts.items():
        page = client.post(ADMIN + path, data, follow=True)
        assert said(page).startswith("Your session had ended, so nothing was done."), name
        assert admin_client.get(page.context["next"], follow=True).status_code == 200, name
    assert state() == before
    origin = f"{ADMIN}job/?status=failed"
    assert client.post(f"{ADMIN}job/act/", {"next": origin}, follow=True).context["next"] == origin
