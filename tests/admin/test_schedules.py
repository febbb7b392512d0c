from datetime import UTC, datetime
from decimal import Decimal

import pytest

from jobmaster import job, schedule
from jobmaster.models import Job, Schedule
from jobmaster.testing import drain
from jobmaster.values.options import NEVER
from tests.admin.conftest import VIEWER
from tests.admin.pages import ADMIN, SECRET, form_data, said, say_yes
from tests.lab import jobs

pytestmark = pytest.mark.django_db(databases="__all__")


@pytest.fixture
def nightly():
    return Schedule.objects.create(
        name="nightly",
        job_name=jobs.log_in.name,
        cron="0 3 * * *",
        time_zone="Asia/Tokyo",
        args=["ann", {"password": SECRET, "limit": Decimal("1.50")}, "positional-secret"],
        metadata={"api_key": SECRET},
        retry_delay=["10s", "1m"],
        timeout="90s",
    )


def edit(client, schedule, **changes):
    url = f"{ADMIN}schedule/{schedule.pk}/change/"
    data = form_data(client.get(url))
    data |= {name: change(data[name]) if callable(change) else change for name, change in changes.items()}
    response = client.post(url, data)
    return dict(response.context["adminform"].form.errors) if response.status_code == 200 else response.status_code


def test_saving_an_untouched_form_changes_nothing(admin_client, nightly):
    before = Schedule.objects.values().get()
    assert edit(admin_client, nightly) == 302
    assert Schedule.objects.values().get() == before


def test_a_timeout_of_never_is_typed_and_shown_as_such(admin_client, staff, nightly):
    url = f"{ADMIN}schedule/{nightly.pk}/change/"
    assert "singleton key" in edit(admin_client, nightly, timeout="never")["timeout"][0]
    assert edit(admin_client, nightly, timeout=" Never ", overlap="allow") == 302
    assert Schedule.objects.get().timeout.total_seconds() == NEVER
    assert form_data(admin_client.get(url))["timeout"] == "never"
    assert '<div class="readonly">never</div>' in staff(*VIEWER).get(url).text


def test_editing_beside_a_mask_keeps_the_secret_and_typing_over_it_replaces_it(admin_client, nightly):
    assert edit(admin_client, nightly, args=lambda old: old.replace("ann", "bob"), metadata='{"api_key": "new"}') == 302
    stored = Schedule.objects.get()
    assert (stored.args, stored.metadata) == (["bob", *nightly.args[1:]], {"api_key": "new"})


@pytest.mark.parametrize(
    "change", [{"args": lambda old: old.replace("password", "visible")}, {"job_name": jobs.nothing.name}]
)
def test_a_mask_cannot_be_moved_to_where_it_would_be_shown(admin_client, nightly, change):
    assert "masked value has moved" in edit(admin_client, nightly, **change)["args"][0]
    assert Schedule.objects.get().args == nightly.args


@pytest.mark.parametrize("more", [[], ["enqueue_job"], ["view_job_payload"]])
def test_retiming_needs_less_than_choosing_what_runs(staff, nightly, more):
    client = staff(*VIEWER, "change_schedule", *more)
    assert edit(client, nightly, cron="@hourly", job_name=jobs.nothing.name, args="[]") == 302
    stored = Schedule.objects.get()
    assert (stored.cron, stored.job_name, stored.args) == ("@hourly", nightly.job_name, nightly.args)


def test_a_fault_in_a_hidden_field_is_still_explained(staff, nightly):
    Schedule.objects.update(job_name="gone.away")
    assert "No job 'gone.away'" in edit(staff("change_schedule"), nightly, cron="@hourly")["__all__"][0]


@pytest.mark.parametrize(
    ("change", "field"),
    [({"cron": "0 0 30 2 *"}, "cron"), ({"name": ""}, "name"), ({"retry_delay": "1s, x"}, "retry_delay")],
)
def test_a_bad_field_gets_one_error(admin_client, nightly, change, field):
    assert {name: len(errors) for name, errors in edit(admin_client, nightly, **change).items()} == {field: 1}


def test_a_schedule_is_added_edited_and_deleted_in_its_clusters_database(admin_client, configure):
    configure(CLUSTERS={"far": {"DATABASE": "other"}})
    data = form_data(admin_client.get(f"{ADMIN}schedule/add/?cluster=far"))
    data |= {"name": "new", "job_name": jobs.nothing.name, "every": "1h"}
    assert admin_client.post(f"{ADMIN}schedule/add/", data).status_code == 302
    assert "already has a schedule" in admin_client.post(f"{ADMIN}schedule/add/", data | {"every": "3h"}).text
    made = Schedule.objects.using("other").get()
    assert edit(admin_client, made, every="2h") == 302
    made.trigger()
    admin_client.post(f"{ADMIN}schedule/{made.pk}/delete/", {"post": "yes"})
    assert not Schedule.objects.using("other").exists() and Job.objects.using("other").get().schedule_id is None


def test_a_code_schedule_can_be_paused_but_not_edited(admin_client):
    schedule(name="in code", every="1h")(job(name="declared")(lambda: None))
    drain()
    declared = Schedule.objects.get()
    assert edit(admin_client, declared, every="2h") == 403
    admin_client.post(f"{ADMIN}schedule/act/", {"action": "pause", "schedule": declared.pk})
    assert Schedule.objects.get().status == "paused"


def test_with_cron_disabled_resuming_names_the_setting(admin_client, nightly, configure):
    nightly.pause()
    configure(CRON={"ENABLED": False})
    page = admin_client.post(f"{ADMIN}schedule/act/", {"action": "resume", "schedule": nightly.pk}, follow=True)
    assert "['CRON']['ENABLED']" in said(page)
    assert "ENABLED" in edit(admin_client, nightly, status="active")["__all__"][0]


def test_a_backfill_is_in_the_schedules_zone_and_the_history_says_why_a_run_was_skipped(admin_client, nightly):
    data = {"start": "2024-05-01T03:00", "end": "2024-05-01T04:00"}
    say_yes(admin_client.post(f"{ADMIN}schedule/{nightly.pk}/backfill/", data))
    assert Job.objects.get().scheduled_for == datetime(2024, 4, 30, 18, tzinfo=UTC)
    Schedule.objects.update(next_run_at=nightly.next_run_at.replace(year=nightly.next_run_at.year - 4))
    drain(raise_errors=False)
    assert "instant(s), from" in admin_client.get(f"{ADMIN}schedule/{nightly.pk}/change/").text


def test_the_preview_reads_a_timing_or_says_what_is_wrong(admin_client):
    def preview(**fields):
        return admin_client.get(f"{ADMIN}schedule/preview/", fields).text

    html = preview(cron="0 7 * * mon", time_zone="Asia/Tokyo", start_at_0="2100-01-01", start_at_1="00:00")
    assert "Monday" in html and "Mon 4 Jan 2100, 07:00:00" in html
    assert "jm-error" in preview(cron="0 0 30 2 *") and "jm-error" in preview(every="1h", start_at_0="soon")
    assert not preview().strip()


def test_changing_a_secret_does_not_uncover_it_where_it_recurs(admin_client):
    arguments = {"password": "hunter22", "url": "https://ann:hunter22@host"}
    schedule = Schedule.objects.create(name="s", job_name=jobs.nothing.name, cron="@daily", kwargs=arguments)
    errors = edit(admin_client, schedule, kwargs=lambda old: old.replace('"********"', '"rotated"'))
    assert "Type that value anew" in errors["kwargs"][0]
    assert Schedule.objects.get().kwargs == arguments


def test_both_days_an_expiry_and_tags_can_be_set(admin_client, nightly):
    timing = {"cron": "0 3 13 * fri", "match_both_days": "on"}
    assert "only on Friday" in admin_client.get(f"{ADMIN}schedule/preview/", timing).text
    assert "at most 20" in edit(admin_client, nightly, tags="\n".join(map(str, range(21))))["tags"][0]
    assert edit(admin_client, nightly, **timing, expires="10 min", tags=" one, two \r\n\r\nthree") == 302
    stored = Schedule.objects.get()
    assert (stored.match_both_days, stored.expires.seconds, stored.tags) == (True, 600, ["one, two", "three"])


def test_its_tags_are_payload_and_outlast_an_edit_by_somebody_who_may_not_see_them(staff, nightly):
    Schedule.objects.update(tags=["user:private"])
    url, editor = f"{ADMIN}schedule/{nightly.pk}/change/", staff("change_schedule")
    assert "user:private" not in staff("view_schedule").get(url).text + editor.get(url).text
    assert "user:private" in staff("view_schedule", "view_job_payload").get(url).text
    assert edit(editor, nightly, lane="mail", tags="other") == 302
    assert Schedule.objects.values_list("lane", "tags").get() == ("mail", ["user:private"])


def test_a_form_does_not_tell_that_two_schedules_have_the_same_secret(admin_client):
    def digests(name):
        call = {"job_name": jobs.echo.name, "kwargs": {"value": {"password": "a-good-guess"}}}
        schedule = Schedule.objects.create(name=name, every="1h", **call)
        return set(form_data(admin_client.get(f"{ADMIN}schedule/{schedule.pk}/change/"))["as_opened"].split())

    assert not digests("theirs") & digests("mine")
