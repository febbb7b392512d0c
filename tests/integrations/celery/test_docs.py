from jobmaster.models import Job
from jobmaster.testing import assert_enqueued
from tests.integrations.celery.settings import THE_THREE_SETTINGS
from tests.support.examples import examples_of
from tests.support.processes import ROOT


def run_example(words, **names):
    blocks = examples_of(ROOT / "docs/celery.md")
    (block,) = [block for block in blocks if words in block]
    names["__name__"] = "example"
    exec(block, names)
    return names


def test_the_settings_are_those_that_the_tests_run_with():
    names = run_example("CELERY_BROKER_URL", INSTALLED_APPS=[])
    assert set(names["INSTALLED_APPS"]) < set(THE_THREE_SETTINGS["INSTALLED_APPS"])
    assert all(names[name] == THE_THREE_SETTINGS[name] for name in ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"))


def test_the_example_of_a_test_passes(app):
    run_example("def test_adding")["test_adding"](None)


def test_the_example_of_options_makes_one_job(app):
    reindex = run_example("def reindex")["reindex"]
    assert Job.objects.tagged("order:151").count() == 1
    assert_enqueued(reindex.name, args=[151])
