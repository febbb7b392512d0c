import functools
import importlib
import sys

import pytest
from django.db import transaction

from jobmaster import job
from jobmaster.exceptions import InvalidPayload
from jobmaster.models import Job
from jobmaster.queries.payloads import Masking
from jobmaster.testing import drain
from jobmaster.values.redaction import MASK
from tests.backend.framework import api

pytestmark = pytest.mark.django_db


def takes_language(func):
    @functools.wraps(func)
    def wrapper(*args, language="en", **kwargs):
        return [language, func(*args, **kwargs)]

    return wrapper


def pops_language(func):
    @functools.wraps(func)
    def wrapper(*args, **kwargs):
        return [kwargs.pop("language", "en"), func(*args, **kwargs)]

    return wrapper


def supplies_first(func):
    @functools.wraps(func)
    def wrapper(*args, **kwargs):
        return func("client", *args, **kwargs)

    return wrapper


def supplies_keyword(func):
    @functools.wraps(func)
    def wrapper(*args, **kwargs):
        return func(*args, client="client", **kwargs)

    return wrapper


def takes_first(func):
    @functools.wraps(func)
    def wrapper(client, *args, **kwargs):
        return func(client.lower(), *args, **kwargs)

    return wrapper


def has_its_own_parameters(func):
    @functools.wraps(func)
    def wrapper(pk):
        return func("client", pk)

    return wrapper


def calls_indirectly(func):
    return functools.wraps(func)(lambda *args, **kwargs: functools.partial(func, client="client")(*args, **kwargs))


def client_first(client, pk):
    return [client, pk]


def client_last(pk, client):
    return [client, pk]


PLAIN = ["client", 5]


@pytest.mark.parametrize(
    ("func", "args", "kwargs", "result", "is_checked"),
    [
        (takes_language(client_last), [5, "client"], {"language": "de"}, ["de", PLAIN], True),
        (supplies_first(client_first), [5], {}, PLAIN, True),
        (supplies_first(client_first), [], {"pk": 5}, PLAIN, True),
        (supplies_keyword(client_last), [5], {}, PLAIN, True),
        (supplies_keyword(client_first), [], {"pk": 5}, PLAIN, True),
        (takes_first(client_first), ["CLIENT", 5], {}, PLAIN, True),
        (has_its_own_parameters(client_first), [5], {}, PLAIN, True),
        (
            takes_language(transaction.atomic(supplies_first(client_first))),
            [5],
            {"language": "de"},
            ["de", PLAIN],
            True,
        ),
        (functools.update_wrapper(functools.partial(client_first, "client"), client_first), [5], {}, PLAIN, True),
        (pops_language(client_last), [5, "client"], {"language": "de"}, ["de", PLAIN], False),
        (calls_indirectly(client_last), [5], {}, PLAIN, False),
        (functools.cache(supplies_first(client_first)), [5], {}, PLAIN, False),
    ],
)
def test_a_call_that_fits_the_wrapper_runs(func, args, kwargs, result, is_checked):
    defined = job(unique_key="pk:{pk}")(func)
    made = defined.enqueue(*args, **kwargs)
    drain()
    made.refresh_from_db()
    assert (made.result, made.unique_key) == (result, "pk:5")
    if is_checked:
        with pytest.raises(InvalidPayload, match="do not fit"):
            defined.enqueue(*args, **kwargs, misspelt=1)
    with pytest.raises(InvalidPayload):
        defined.enqueue()


@pytest.mark.parametrize(("decorator", "args"), [(supplies_first, ["hunter2"]), (pops_language, ["c", "hunter2"])])
def test_a_positional_secret_is_masked_under_a_wrapper(decorator, args):
    made = job(decorator(lambda client, password: None)).enqueue(*args)
    assert Masking(made.name, made).call()["args"][-1] == MASK


def test_the_context_follows_what_a_wrapper_supplies():
    made = job(takes_context=True)(supplies_first(lambda client, context, pk: [context.attempt, pk])).enqueue(5)
    drain()
    assert Job.objects.get(pk=made.pk).result == [1, 5]


@takes_language
def greet(name):
    return name


def test_a_task_is_checked_against_its_wrapper(settings):
    settings.TASKS = {"default": {"BACKEND": "jobmaster.backend.JobMasterBackend"}}
    task = api.task(greet)
    result = task.enqueue("Ann", language="de")
    drain()
    assert Job.objects.get(pk=result.id).result == ["de", "Ann"]
    with pytest.raises(InvalidPayload, match="do not fit"):
        task.enqueue()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Before 3.14 the def itself raises")
def test_an_annotation_may_be_only_for_the_type_checker(write_module):
    source = """
        from typing import TYPE_CHECKING
        from django.db import transaction
        from jobmaster import job
        if TYPE_CHECKING:
            from decimal import Decimal

        @job
        def bare(amount: Decimal) -> Decimal: ...

        @job
        @transaction.atomic
        def wrapped(amount: list[Decimal]) -> None: ...
    """
    module = importlib.import_module(write_module("annotated", source))
    module.bare.enqueue(1)
    module.wrapped.enqueue(amount=[1])
    drain()
    assert [made.status for made in Job.objects.all()] == ["succeeded"] * 2
