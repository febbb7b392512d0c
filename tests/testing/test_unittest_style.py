"""Each class has two like tests, so that whichever runs second shows what the first has left behind."""

from datetime import timedelta

from asgiref.sync import sync_to_async
from django.db.transaction import atomic, on_commit
from django.test import TestCase, TransactionTestCase

from jobmaster.store.db import clock
from jobmaster.testing import assert_enqueued, assert_not_enqueued, drain
from tests.lab import jobs
from tests.lab.models import Note


class AnyTestCase:
    def test_time_passes(self):
        self.assertEqual(clock.ahead(), timedelta(0))
        with atomic():
            on_commit(lambda: jobs.write_note.using(run_after="1d").enqueue("later"))
        self.assertEqual(drain(), [])
        assert_enqueued(jobs.write_note, args=["later"])
        self.assertEqual(len(drain("1d")), 1)
        assert_not_enqueued(jobs.write_note)
        self.assertEqual([note.text for note in Note.objects.all()], ["later"])
        self.assertEqual(clock.ahead(), timedelta(days=1))

    test_time_passes_again = test_time_passes


class InATestCase(AnyTestCase, TestCase):
    @classmethod
    def setUpTestData(cls):
        # Run by one test, these would be missing from the next.
        on_commit(lambda: Note.objects.create(text="from the class"))
        with atomic():
            on_commit(lambda: Note.objects.create(text="from the class's savepoint"))

    def test_executed_callbacks_are_not_run_again(self):
        with self.captureOnCommitCallbacks(execute=True):
            on_commit(lambda: jobs.echo.enqueue(1))
        self.assertEqual([job.result for job in drain()], [1])

    async def test_from_an_async_test(self):
        await jobs.echo.aenqueue(1)
        self.assertEqual([job.result for job in await sync_to_async(drain)()], [1])


class InATransactionTestCase(AnyTestCase, TransactionTestCase):
    pass


class WithAvailableApps(AnyTestCase, TransactionTestCase):
    available_apps = [
        "jobmaster",
        "tests.lab",
        "django.contrib.admin",
        "django.contrib.auth",
        "django.contrib.contenttypes",
    ]
