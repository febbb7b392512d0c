import json

import pytest
from django.core.management import CommandError

import jobmaster
from jobmaster.models import Declaration, Log, Schedule
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from jobmaster.values.redaction import MASK
from tests.admin.pages import ADMIN, form_data
from tests.secrets.stored import CARD, NEW, is_stored

pytestmark = pytest.mark.django_db


def daily(name="daily", **fields):
    return Schedule(name=name, job_name="charge", every="1d", **fields)


def test_every_way_to_write_a_schedule_encrypts(charge, got):
    created, saved, updated = daily(args=[1, CARD]), daily("saved", args=[2]), daily("updated", args=[3])
    for schedule in (created, saved, updated):
        schedule.save()
    saved.kwargs["card"] = CARD
    saved.save(update_fields=["kwargs"])
    Schedule.objects.filter(name="updated", kwargs={}).update(kwargs={"card": CARD})
    Schedule.objects.bulk_create([daily("bulk", args=[4, CARD])])
    assert created.args[1].reveal() == CARD
    assert not is_stored()
    drain(advance="25h")
    assert set(got) == {(order, CARD) for order in range(1, 5)}
    assert not is_stored()


def test_a_code_schedule_is_declared_once_and_its_digest_depends_on_the_key(charge, got, settings):
    jobmaster.schedule(cron="@daily", args=[1, CARD])(charge)
    for _ in range(2):
        drain()
    assert (Declaration.objects.count(), Log.objects.filter(message__contains="from code").count()) == (1, 1)
    schedule = Schedule.objects.get()
    schedule.pause()
    schedule.resume()
    settings.SECRET_KEY = NEW
    drain(advance="1d")
    assert Schedule.objects.get().code_digest != schedule.code_digest
    assert got == [(1, CARD)]
    assert not is_stored()


def test_an_export_is_encrypted_and_an_import_takes_either_form(charge, run, tmp_path, settings):
    def imported(document):
        (tmp_path / "file").write_text(json.dumps(document))
        return run("schedules", "import", tmp_path / "file", "--json")["schedules"][0]["change"]

    plain = {"schedules": [{"name": "daily", "job_name": "charge", "cron": "@daily", "args": [1, CARD]}]}
    assert [imported(plain), imported(plain)] == ["created", "unchanged"]
    assert not is_stored()
    exported = run("schedules", "export")
    assert imported(exported) == "unchanged"
    # As if it were from before the parameter was secret.
    table(Schedule, "default").update(args=[1, CARD])
    assert run("schedules", "export") == exported
    assert "sesame" not in json.dumps(exported)
    Schedule.objects.all().delete()
    assert imported(exported) == "created"
    assert Schedule.objects.get().args[1].reveal() == CARD
    Schedule.objects.all().delete()
    settings.SECRET_KEY = NEW
    with pytest.raises(CommandError, match=r"args: .*SECRET_KEY_FALLBACKS here. Give its plain value"):
        imported(exported)


def test_the_admin_neither_shows_nor_stores_it(charge, admin_client, settings):
    def edit(**changes):
        page = admin_client.get(path)
        assert json.loads(form_data(page)["args"])[1] == MASK
        assert "sesame" not in page.text
        assert admin_client.post(path, form_data(page) | changes).status_code == 302
        return Schedule.objects.get().args

    call = {"args": json.dumps([1, CARD])}
    assert "sesame" not in admin_client.post(f"{ADMIN}job/add/", call | {"name": "charge"}, follow=True).text
    form = form_data(admin_client.get(f"{ADMIN}schedule/add/")) | call
    admin_client.post(f"{ADMIN}schedule/add/", form | {"name": "daily", "job_name": "charge", "cron": "@daily"})
    schedule = Schedule.objects.get()
    path = f"{ADMIN}schedule/{schedule.pk}/change/"
    assert edit(args=json.dumps([2, MASK])) == [2, schedule.args[1]]
    # With its key lost, it can still be edited, and given its secret again.
    settings.SECRET_KEY = NEW
    admin_client.login(username="admin", password="password")
    assert edit(cron="@hourly") == [2, schedule.args[1]]
    assert edit(args=json.dumps([2, f"{CARD}!"]))[1].reveal() == f"{CARD}!"
    assert not is_stored()
