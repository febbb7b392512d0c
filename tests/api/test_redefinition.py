import importlib
import sys
import unittest

import pytest
from django.core.exceptions import ImproperlyConfigured
from hypothesis import given, settings
from hypothesis import strategies as st

from jobmaster import job
from jobmaster.api import registry
from tests.backend.framework import api

HELPERS = """
    import functools
    from jobmaster import job

    def careless(func):
        def wrapper(*args, **kwargs):
            return func(*args, **kwargs)
        return wrapper

    def scaled(func, by):
        return functools.wraps(func)(lambda: func() * by)

    def make(n):
        @job
        def made():
            return n
        return made

    def one():
        return 1
"""
TASK = f"from {api.__name__} import task\n"
OUR_BACKEND = {"default": {"BACKEND": "jobmaster.backend.JobMasterBackend"}}
CLASHES = {
    "a decorator without wraps": "@job\n@careless\ndef a(): ...\n@job\n@careless\ndef b(): ...",
    "a factory": "make(1); make(2)",
    "a loop": "for n in (1, 2):\n    @job\n    def each(n=n): ...",
    "lambdas": "job(lambda: 1); job(lambda: 2)",
    "a def that was copied": "@job\ndef twice(): return 1\n@job\ndef twice(): return 2",
    "two wrappers of one function": "job(scaled(one, 2)); job(scaled(one, 3))",
    "a function and its wrapper": "job(one); job(scaled(one, 3))",
    "partials": "for n in (1, 2):\n    job(functools.update_wrapper(functools.partial(make, n), make))",
    "a task that was copied": TASK + "@task\ndef twice(): return 1\n@task\ndef twice(): return 2",
}


@pytest.fixture
def load(write_module, settings):
    settings.TASKS = OUR_BACKEND
    write_module("helpers", HELPERS)
    return lambda name, source: importlib.import_module(write_module(name, f"from helpers import *\n{source}"))


@pytest.mark.parametrize("source", CLASHES.values(), ids=CLASHES)
def test_two_functions_under_one_name_are_refused(load, source):
    with pytest.raises(ImproperlyConfigured, match=r"is used by .* @job\(name=\.\.\.\)"):
        load("clashing", source)


def test_a_factory_is_caught_across_modules_and_at_run_time(load):
    module = load("first", "made = make(1)")
    for again in (lambda: load("second", "make(2)"), lambda: module.make(2)):
        with pytest.raises(ImproperlyConfigured, match=r"two functions made by helpers\.make"):
            again()
    assert registry.definitions[module.made.name].func() == 1


def test_a_factory_is_caught_within_a_test():
    def make(n):
        return job(lambda: n)

    make(1)
    with pytest.raises(ImproperlyConfigured):
        make(2)


def test_the_same_function_may_come_twice(load):
    module = load("same", "job(one); again = job(lane='x')(one); job(again); make(7); made = make(7)")
    assert (registry.definitions["helpers.one"](), registry.definitions[module.made.name]()) == (1, 7)


@pytest.mark.parametrize("afresh", [False, True])
def test_a_module_may_be_edited_and_loaded_again(load, write_module, afresh):
    module = load("edited", "made = make(1)\n@job\ndef own(): return 1")
    write_module("edited", "from helpers import *\n\n\n@job\ndef own(): return 2\nmade = make(2)")
    if afresh:
        del sys.modules["edited"]
        importlib.import_module("edited")
    else:
        importlib.reload(module)
    assert [registry.definitions[name]() for name in ("edited.own", "helpers.made")] == [2, 2]


@pytest.mark.django_db
def test_a_task_from_before_a_reload_can_still_be_enqueued(load):
    module = load("reloaded", TASK + "@task\ndef own(): ...")
    for _ in range(2):
        before = module.own
        importlib.reload(module)
        assert before.enqueue().id != module.own.enqueue().id


def test_a_shell_may_define_a_job_again():
    shell = {"__name__": "__console__", "job": job}
    for n in (1, 2):
        exec(f"@job\ndef typed(): return {n}", shell)
    assert registry.definitions["__console__.typed"]() == 2


def test_a_test_may_define_a_job_again_as_a_deploy_would():
    @job
    def changing():
        return 1

    @job
    def changing():  # noqa: F811
        return 2

    assert registry.definitions[changing.name]() == 2


def test_each_unittest_may_define_the_job_anew():
    class Case(unittest.TestCase):
        def setUp(self):
            self.own = job(lambda: self)

        def check(self):
            assert registry.definitions[self.own.name]() is self

    result = unittest.TestSuite([Case("check"), Case("check")]).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures) == (2, [], [])


@settings(max_examples=3)
@given(st.integers())
def test_each_example_may_define_the_job_anew(n):
    assert registry.definitions[job(lambda: n).name]() == n


class TestInAProjectWhoseRegistryOutlivesEachTest:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def _isolated_registry():
        before = dict(registry.definitions)
        yield
        registry.definitions.clear()
        registry.definitions.update(before)

    @pytest.mark.parametrize("n", [1, 2])
    def test_each_pytest_may_define_the_job_anew(self, n):
        own = job(lambda: n)
        assert registry.definitions[own.name]() == n
