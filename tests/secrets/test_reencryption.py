import json
from uuid import uuid4

import pytest
from django.core.management import CommandError

from jobmaster import Encrypted, job
from jobmaster.api import registry
from jobmaster.models import Job, Schedule
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from jobmaster.values import cipher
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


def test_steps_and_signals_that_quote_a_secret_are_encrypted_and_follow_its_key(run, settings):
    def flow(context, card):
        echoed, state = context.step("echo", str, card), {}
        for _ in context.iterate("all", [1], state=state):
            state["card"] = card
        context.sleep("nap", "1h")
        return [echoed, state["card"], context.receive("again")] == [card] * 3

    job(name="flow", takes_context=True)(flow).enqueue(CARD).signal("again", CARD)
    drain()
    del registry.definitions["flow"]
    job(name="flow", takes_context=True, secret_args=["card"])(flow)
    for key, fallbacks in [(OLD, []), (NEW, [OLD])]:
        settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = key, fallbacks
        assert counts(run)["jobs"] == {"reencrypted": 1}
        assert not is_stored()
    settings.SECRET_KEY_FALLBACKS = []
    assert drain(advance="2h")[-1].result is True


def test_it_finds_a_secret_that_is_only_in_a_step(run, settings):
    settings.SECRET_KEY = OLD
    token = Encrypted(cipher.encrypt(json.dumps(CARD)))
    flow = job(name="flow", takes_context=True)(lambda context: context.step("read", token.reveal)).enqueue()
    drain()
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = NEW, [OLD]
    assert [counts(run)["jobs"], counts(run)["jobs"]] == [{"reencrypted": 1}, {"current": 1}]
    settings.SECRET_KEY_FALLBACKS = []
    assert flow.steps.get().result.reveal() == CARD
