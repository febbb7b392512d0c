import enum
import time as clock
from collections import Counter, OrderedDict, defaultdict, namedtuple
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from http.cookies import SimpleCookie
from types import MappingProxyType
from uuid import UUID

import pytest
from django import forms
from django.db import models
from django.http import QueryDict
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy

import jobmaster
from jobmaster import job
from jobmaster.exceptions import InvalidPayload, JobMasterError
from jobmaster.models import Job, Schedule
from jobmaster.testing import drain
from jobmaster.values import payload
from tests.backend.framework import api
from tests.lab import jobs

BASES = [
    (dict, [{"a": 1}]),
    (list, [[1]]),
    (tuple, [[1]]),
    (str, ["a"]),
    (int, [1]),
    (float, [1.5]),
    (Decimal, ["1.50"]),
    (date, [2027, 1, 2]),
    (datetime, [2027, 1, 2, 3, 4, 5, 6, UTC]),
    (time, [3, 4]),
    (timedelta, [1, 2, 3]),
    (UUID, ["0" * 32]),
]


@pytest.mark.parametrize(("base", "arguments"), BASES)
def test_a_subclass_is_stored_as_its_base_unless_it_holds_more(base, arguments):
    shows_otherwise = {"__str__": lambda self: "pretty", "isoformat": lambda self: "pretty"}
    value = type("Own", (base,), shows_otherwise)(*arguments)
    assert payload.dumps(value) == payload.dumps(base(*arguments))
    vars(value)["currency"] = "EUR"
    with pytest.raises(InvalidPayload, match=rf"value\[0\] is a Own, .* {base.__name__} without .* 'currency'"):
        payload.dumps([value])


class Money(Decimal):
    __slots__ = ("currency",)


class Caseless(dict):
    def items(self):
        return [(key.lower(), value) for key, value in super().items()]


class Bunch(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Form(forms.Form):
    name = forms.CharField()


def euros():
    money = Money(5)
    money.currency = "EUR"
    return money


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (QueryDict("a=1&a=2"), r"QueryDict, .* dict\(its.lists\(\)\)"),
        (euros(), "attribute 'currency'"),
        (Caseless(a=1, A=2), "not equal"),
        (SimpleCookie("a=1"), "Morsel"),
        (clock.gmtime(0), "struct_time"),
        (gettext_lazy("x"), r"lazy string; use str\(\)"),
        ({gettext_lazy("x"): 1}, r"lazy string; use str\(\)"),
        (type("Own", (float,), {})("nan"), "is nan"),
    ],
)
def test_what_would_lose_data_is_refused(value, cause):
    with pytest.raises(InvalidPayload, match=cause):
        payload.dumps(value)


def like_rest_framework(path, base, contents):
    module, _, name = f"rest_framework.{path}".rpartition(".")
    value = type(name, (base,), {"__module__": module})(contents)
    value.serializer = object()
    return value


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (models.TextChoices("Colour", "RED").RED, "RED"),
        (models.IntegerChoices("Size", "SMALL").SMALL, 1),
        (enum.IntFlag("Mode", "R W")(3), 3),
        (enum.Enum("Old", {"A": "a"}, type=str).A, "a"),
        (OrderedDict(a=1), {"a": 1}),
        (defaultdict(list, a=[1]), {"a": [1]}),
        (Counter("aa"), {"a": 2}),
        (Bunch(a=1), {"a": 1}),
        ({SafeString("a"): SafeString("<b>")}, {"a": "<b>"}),
        (namedtuple("Point", "x y")(1, 2), [1, 2]),
        (SimpleLazyObject(lambda: {"a": 1}), {"a": 1}),
        (Form({}).errors, {"name": ["This field is required."]}),
        (like_rest_framework("utils.serializer_helpers.ReturnDict", dict, {"a": 1}), {"a": 1}),
    ],
)
def test_a_harmless_subclass_comes_back_as_its_base(value, stored):
    assert payload.loads(payload.dumps(value)) == stored


def anything(*args, **kwargs):
    pass


def schedule_with(**fields):
    return Schedule.objects.create(name="s", job_name=job(anything).name, every="1h", **fields)


WAYS_IN = {
    "kwargs by name": lambda mapping: jobmaster.enqueue(job(anything).name, kwargs=mapping),
    "an item of many": lambda mapping: job(anything).enqueue_many([{}, mapping]),
    "metadata": lambda mapping: job(anything).using(metadata=mapping).enqueue(),
    "a schedule's kwargs": lambda mapping: schedule_with(kwargs=mapping),
    "a schedule's metadata": lambda mapping: schedule_with(metadata=mapping),
}
NESTED_WAYS_IN = {
    "an argument": lambda value: jobs.echo.enqueue(value),
    "a value of metadata": lambda value: jobs.echo.using(metadata={"form": value}).enqueue(),
    "a schedule's argument": lambda value: schedule_with(args=[value]),
    "a task's argument": lambda value: api.task(anything).enqueue([value]),
}


@pytest.mark.django_db
@pytest.mark.parametrize("way", WAYS_IN | NESTED_WAYS_IN)
def test_a_query_dict_is_refused_on_every_way_in(way, settings):
    settings.TASKS = {"default": {"BACKEND": "jobmaster.backend.JobMasterBackend"}}
    with pytest.raises(JobMasterError, match="is a QueryDict"):
        (WAYS_IN | NESTED_WAYS_IN)[way](QueryDict("a=1&a=2"))
    assert not Job.objects.exists()


@pytest.mark.django_db
@pytest.mark.parametrize("way", WAYS_IN)
def test_any_plain_mapping_will_do_for_kwargs_and_metadata(way):
    WAYS_IN[way](MappingProxyType({"a": 1}))
    assert any({"a": 1} in (row.kwargs, row.metadata) for row in [*Job.objects.all(), *Schedule.objects.all()])


@pytest.mark.django_db
def test_a_result_that_would_lose_data_is_not_stored():
    job(lambda: QueryDict("a=1&a=2")).enqueue()
    drain()
    done = Job.objects.get()
    assert (done.status, done.result) == ("succeeded", None)
    assert "result is a QueryDict" in done.error
