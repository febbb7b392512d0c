import functools
import json
import logging
import pickle
import re
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.core import serializers
from django.core.exceptions import ImproperlyConfigured

import jobmaster
from jobmaster import Encrypted, job
from jobmaster.api import registry
from jobmaster.exceptions import CannotDecrypt, InvalidOption, InvalidPayload, PayloadTooLarge
from jobmaster.models import Job
from jobmaster.store.cluster import catalog
from jobmaster.store.db.transactions import table
from jobmaster.testing import assert_enqueued, assert_not_enqueued, drain
from jobmaster.values import cipher, payload
from jobmaster.values.redaction import MASK
from jobmaster.values.secret_names import ORDINARY_WORDS
from tests.secrets.stored import CARD, NEW, is_stored
from tests.support.examples import examples_of
from tests.support.processes import ROOT

pytestmark = pytest.mark.django_db
PAGE = (ROOT / "docs" / "secrets.md").read_text()


def test_the_examples_in_the_docs_work(run):
    examples = examples_of(ROOT / "docs" / "secrets.md")
    exec("\n".join(examples), {"__name__": "example"})
    assert Job.objects.get().status == "succeeded"
    assert not is_stored("4242 4242")
    commands = re.findall(r"^python manage.py jobmaster (.*)", PAGE, re.MULTILINE)
    assert ["No job or schedule needs" in run(*command.split()) for command in commands] == [True, True]
    assert re.findall(r"\w+", " ".join(re.findall("^> (.*)", PAGE, re.MULTILINE))) == list(ORDINARY_WORDS)


def test_every_type_comes_back_by_position_and_by_name(charge, got):
    values = [CARD, "", " ä€ ", 7, 1e300, None, True, Decimal("1.50"), uuid4(), date(2030, 1, 2), timedelta(1)]
    values += [datetime.now(UTC), [CARD, {"$type": "encrypted", "$value": CARD}], {"a": {"b": Decimal(1)}}]
    charge.enqueue_many((1, value) for value in values)
    charge.enqueue_many({"order": 1, "card": value} for value in values)
    stored = [one.kwargs.get("card") or one.args[1] for one in Job.objects.all()]
    assert len({one.token for one in stored}) == 2 * len(values)
    assert not is_stored()
    drain()
    assert got == [(1, value) for value in values] * 2


def test_variadic_parameters_and_their_keywords_can_be_secret():
    @job(secret_args=["rest", "extra"])
    def everything(order, *rest, note="", **extra): ...

    @job(secret_args=" card ")
    def one(**extra): ...

    first, second = everything.enqueue(1, CARD, note="n", card=CARD), one.enqueue(card=CARD, note="n")
    assert (first.args[0], first.kwargs["note"], second.kwargs["note"]) == (1, "n", "n")
    assert not is_stored()


def test_behind_a_decorator_that_may_shift_positions_all_are_encrypted():
    def with_client(func):
        @functools.wraps(func)
        def wrapper(*args, **kwargs):
            args = ("client", *args)
            return func(*args, **kwargs)

        return wrapper

    @job(secret_args=["card", "options"])
    @with_client
    def pay(client, card, note="", **options):
        return card == options["pin"] == CARD

    assert pay.enqueue(CARD, note="n", pin=CARD).kwargs["note"] == "n"
    assert drain()[0].result is True
    assert not is_stored()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"secret_args": ["crad"]}, "not enqueued with 'crad'; its parameters are: order, card"),
        ({"secret_args": [1]}, "must be a list"),
        ({"secret_args": ["order"], "takes_context": True}, "not enqueued with 'order'"),
        ({"secret_args": ["card"], "unique_key": "{card}"}, "^unique_key: .* the secret 'card'$"),
        ({"secret_args": ["card"], "rate_limit": "1/s", "rate_key": "{card[0]}"}, "the secret 'card'"),
    ],
)
def test_a_definition_that_would_leak_is_refused(options, words):
    with pytest.raises(InvalidOption, match=words):
        job(**options)(lambda order, card: None)


def test_a_calls_key_can_neither_name_nor_quote_a_secret(charge):
    for key in ("{card}", f"card:{CARD}", CARD.replace("/", "%2F")):
        with pytest.raises(InvalidOption, match="plain text"):
            charge.using(unique_key=key).enqueue(1, CARD)
    keyed = charge.using(unique_key="order:{order}")
    first = keyed.enqueue(1, CARD)
    assert keyed.enqueue(1, "1") == first
    with pytest.raises(InvalidPayload, match="encrypted"):
        keyed.enqueue(first.args[1])


def test_a_process_without_the_code_encrypts_too_and_no_default_is_published():
    @job(name="remote", aliases=["former"], secret_args=["card"], unique_key="{order}")
    def remote(order, card=CARD): ...

    catalog.publish()
    del registry.definitions["remote"], registry.definitions["former"]
    assert jobmaster.enqueue("former", [1, CARD]).args[1].reveal() == CARD
    assert not is_stored()


def test_short_secrets_and_defaults_are_hidden_and_ordinary_values_are_not(caplog):
    @job(secret_args=["pin", "card"], max_retries=0)
    def unlock(pin, author_id, card=CARD):
        logging.getLogger("shop").warning("pin%s, not 1234", pin)
        raise ValueError(f"{pin} is wrong for {card} of author {author_id}")

    @job(secret_args=["cards"])
    def echo(cards):
        return [cards, 4242]

    failed, echoed = unlock.enqueue(123, 5678), echo.enqueue({"number": 123, "4000123412341234": [date(2030, 1, 2)]})
    drain(raise_errors=False)
    assert Job.objects.get(pk=failed.pk).error == f"ValueError: {MASK} is wrong for {MASK} of author 5678"
    assert failed.logs.get().message == f"pin{MASK}, not 1234"
    assert Job.objects.get(pk=echoed.pk).result == [{"number": MASK, MASK: [MASK]}, 4242]
    assert not is_stored()


def test_a_dict_that_looks_encrypted_stays_a_dict(charge, got, run, admin_client):
    lookalike = payload.to_json(charge.using(run_after="1d").enqueue(1, CARD).args[1])
    charge.enqueue(lookalike, lookalike)
    run("jobs", "enqueue", "charge", "--args", json.dumps([lookalike] * 2))
    admin_client.post("/admin/jobmaster/job/add/", {"name": "charge", "args": json.dumps([lookalike] * 2)})
    drain()
    assert got == [(lookalike, lookalike)] * 3


def test_an_encrypted_value_can_be_passed_on_and_stays_hidden(charge, got):
    @job
    def other(anything):
        got.append(anything)
        return anything

    (_, stored) = pickle.loads(pickle.dumps(charge.enqueue(1, CARD))).args
    charge.enqueue(2, [stored])
    other.enqueue({"nested": stored})
    assert drain()[-1].result == {"nested": MASK}
    assert got == [(1, CARD), (2, [CARD]), {"nested": CARD}]
    assert not is_stored()


def test_writes_through_the_model_encrypt(charge, got):
    saved, updated = charge.enqueue(1), charge.enqueue(2, "before")
    saved.kwargs["card"] = CARD
    saved.save()
    Job.objects.filter(pk=updated.pk).update(args=[2, CARD])
    Job.objects.create(name="charge", args=[3, CARD])
    Job.objects.bulk_create([Job(name="charge", args=[4, CARD])])
    assert not is_stored()
    assert len({one.call_form for one in Job.objects.exclude(pk=saved.pk)} | {charge.enqueue(5, CARD).call_form}) == 1
    drain()
    assert sorted(got) == [(order, CARD) for order in range(1, 6)]


@pytest.mark.parametrize("kind", ["json", "xml"])
def test_a_dump_keeps_it_encrypted(charge, got, kind):
    charge.enqueue(1, CARD)
    dump = serializers.serialize(kind, Job.objects.all())
    assert "sesame" not in dump
    Job.objects.all().delete()
    for one in serializers.deserialize(kind, dump):
        one.save()
    drain()
    assert got == [(1, CARD)]


def test_assertions_compare_the_plain_value(charge):
    charge.enqueue(1, CARD)
    assert_enqueued(charge, kwargs={"card": CARD})
    assert_not_enqueued(charge, args=[1, "another"])


def test_the_limit_counts_what_is_stored_and_a_bad_value_is_not_quoted(charge, configure):
    for size in range(64):
        stored = payload.dumps(Encrypted(cipher.encrypt("x" * (size + 1))))
        assert len(stored) <= (size + 1) * 4 / 3 + 140
    configure(CLUSTERS={"default": {"MAX_MESSAGE_BYTES": 1024}})
    charge.enqueue(1, "x" * 600)
    with pytest.raises(PayloadTooLarge):
        charge.enqueue(1, "x" * 900)
    with pytest.raises(InvalidPayload, match=r"^kwargs\['card'\] is a bytes; use"):
        charge.enqueue(1, card=CARD.encode())


def test_a_damaged_value_fails_its_job_alone(charge, got):
    damaged, _ = charge.enqueue(1, CARD), charge.enqueue(2, CARD)
    token = damaged.args[1].token
    changed = Encrypted(token[:20] + ("A" if token[20] != "A" else "B") + token[21:])
    table(Job, "default").filter(pk=damaged.pk).update(args=[1, changed])
    assert [(one.status, "has been changed" in one.error) for one in drain()] == [
        ("failed", True),
        ("succeeded", False),
    ]
    assert got == [(2, CARD)]


def test_without_its_key_a_value_is_not_revealed(charge, settings, run):
    waiting = charge.enqueue(1, CARD)
    settings.SECRET_KEY = NEW
    with pytest.raises(CannotDecrypt, match="SECRET_KEY_FALLBACKS"):
        waiting.args[1].reveal()
    with pytest.raises(InvalidPayload, match="could not decrypt"):
        drain()
    assert run("jobs", "show", waiting.pk, "--json")["args"] == [1, MASK]


def test_the_stored_form_stays_readable(settings):
    settings.SECRET_KEY = NEW
    token = "13328640ce732f46.qRgdwcm8vMbGGA1D99ocQv0eDfjpHvZjKhOAI34Q3M-BWhyVzxGMUVlg5wEqca5U56ibDvrev9hBRa2XDhgjeQ=="
    assert payload.loads(json.dumps({"$type": "encrypted", "$value": token})).reveal() == CARD


def test_without_cryptography_the_error_says_what_to_install(charge, settings, monkeypatch):
    settings.SECRET_KEY = "one that has not been derived yet"
    for name in ["cryptography", *(name for name in sys.modules if name.startswith("cryptography."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImproperlyConfigured, match=r"django-jobmaster\[secrets\]"):
        job(secret_args=["card"])(lambda card: None)
    with pytest.raises(ImproperlyConfigured, match=r"django-jobmaster\[secrets\]"):
        charge.enqueue(1, CARD)


@pytest.mark.sqlite
def test_cryptography_is_not_imported_until_it_is_used():
    code = (
        "import sys, django; django.setup(); import jobmaster.testing, jobmaster.worker.supervisor, jobmaster.urls;"
        "sys.exit('cryptography' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
