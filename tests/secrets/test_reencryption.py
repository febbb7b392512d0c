import json
from uuid import uuid4

import pytest
from django.core.management import CommandError

from jobmaster import job
from jobmaster.api import registry
from jobmaster.models import Job, Schedule
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from jobmaster.values.redaction import MASK
from tests.lab.secret_jobs import pay
from tests.secrets.stored import CARD, NEW, OLD, is_stored
from tests.store.rows import both_databases, coordinate

pytestmark = both_databases


def counts(run):
    return {kind: {key: n for key, n in row.items() if n} for kind, row in run("reencrypt", "--json").items()}


def test_what_was_stored_before_a_parameter_was_secret_is_masked_and_then_encrypted(run, ledger):
    plain = job(name="pay", takes_context=True, max_retries=0)(pay.func)
    plain.enqueue_many([("good", CARD), ("bad", CARD, True)])
    drain(raise_errors=False)
    waiting = plain.enqueue("waiting", card=CARD)
    schedule = Schedule.objects.create(name="daily", job_name="pay", cron="@daily", args=["daily", CARD])
    del registry.definitions["pay"]
    job(name="pay", takes_context=True, max_retries=0, secret_args=["card"])(pay.func)

    assert run("jobs", "show", waiting.pk, "--json")["kwargs"] == {"card": MASK}
    assert "sesame" not in drain()[0].logs.get().message + json.dumps(Job.objects.get(pk=waiting.pk).result)
    assert schedule.trigger().args[1].reveal() == CARD
    with pytest.raises(CommandError, match="4 are under an old key or in plain text"):
        run("reencrypt", "--dry-run")
    assert is_stored()
    assert counts(run) == {"schedules": {"reencrypted": 1}, "jobs": {"current": 1, "reencrypted": 3}}
    assert not is_stored()
    assert counts(run) == {"schedules": {"current": 1}, "jobs": {"current": 4}}


def test_it_reaches_archives_and_parameters_that_are_secret_no_longer(charge, run, settings, configure):
    configure(
        CLUSTERS={
            "default": {"RETENTION_TTL": "1h", "ARCHIVE_TO": "attic"},
            "attic": {"DATABASE": "other", "MODE": "archived"},
        }
    )
    settings.SECRET_KEY = OLD
    charge.enqueue(1, CARD)
    drain()
    drain(advance="2h")
    coordinate()
    del registry.definitions["charge"]
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = NEW, [OLD]
    assert counts(run)["jobs"] == {"reencrypted": 1}
    settings.SECRET_KEY_FALLBACKS = []
    assert Job.objects.in_cluster("attic").get().args[1].reveal() == CARD
    assert not is_stored()


def test_it_does_not_call_a_rotation_finished_that_is_not(charge, run, settings):
    settings.SECRET_KEY = OLD
    charge.enqueue(1, CARD)
    drain()
    moving = charge.enqueue(2, CARD)
    table(Job, "default").filter(pk=moving.pk).update(move_id=uuid4())
    settings.SECRET_KEY = NEW
    with pytest.raises(CommandError, match=r"Keep the old keys\. 1 cannot be decrypted"):
        run("reencrypt")
    settings.SECRET_KEY_FALLBACKS = [OLD]
    with pytest.raises(CommandError, match="1 were in use"):
        run("reencrypt")


def test_steps_are_scrubbed_of_what_has_become_secret(run):
    def flow(context, card):
        context.step("echo", str, card)
        list(context.iterate("all", [1], state={"card": card}))

    job(name="flow", takes_context=True)(flow).enqueue(CARD)
    (done,) = drain()
    del registry.definitions["flow"]
    job(name="flow", takes_context=True, secret_args=["card"])(flow)
    run("reencrypt")
    echo, loop = (step.result for step in done.steps.all())
    assert (echo, loop["state"], loop["done"]) == (MASK, {"card": MASK}, 1)
