import unittest

import pytest
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase

from jobmaster.testing import django_internals


def test_a_tests_blocks_are_told_from_others_and_can_be_imitated(db):
    like_a_tests, plain = django_internals.atomic_like_a_tests("default"), transaction.atomic()
    with plain, like_a_tests, transaction.atomic(durable=True):
        blocks = django_internals.open_blocks(connection)
    assert blocks[-3:-1] == [plain, like_a_tests]
    assert [django_internals.is_a_tests_block(block) for block in blocks[-4:]] == [True, False, True, False]


@pytest.mark.django_db(transaction=True)
def test_the_end_of_a_transaction_test_case_is_noticed_and_leaves_no_patch():
    class Empty(TransactionTestCase):
        databases = set()

        def runTest(self):
            pass

    before = dict(vars(TransactionTestCase))
    watchers = [django_internals.watch_for_flush() for _ in range(2)]
    assert [has_flushed() for has_flushed in watchers] == [False, False]
    Empty()(unittest.TestResult())
    assert [has_flushed() for has_flushed in watchers] == [True, True]
    assert vars(TransactionTestCase) == before


def test_callbacks_are_taken_once_and_captured_ones_never(db):
    transaction.on_commit(list, robust=True)
    with TestCase.captureOnCommitCallbacks():
        transaction.on_commit(set)
    transaction.on_commit(dict)
    assert django_internals.take_commit_callbacks(connection) == [(list, True), (dict, False)]
    assert django_internals.take_commit_callbacks(connection) == []
