import ast
import subprocess
import sys
from pathlib import Path

import pytest
from django.db import connection, models, transaction
from django.db.models.signals import post_delete, post_save
from django.test import TransactionTestCase

import jobmaster
from jobmaster.models import Job, Schedule, django_internals
from tests.lab.jobs import echo
from tests.lab.models import Note

PACKAGE = Path(jobmaster.__file__).parent
PRIVATE_MODULES = ("django.db.models.sql", "django.db.models.fields.related_descriptors")
UNDOCUMENTED = {"alias_map", "atomic_blocks", "compose_sql", "is_sliced", "run_on_commit", "savepoint_ids"}
# The first is also a named tuple's.
ALLOWED = {"_fields", "_meta", "_state", "_default_manager", "_base_manager"}


def private_names_in(source):
    owners = (Note.objects.all(), models.Model, transaction.Atomic, transaction.get_connection(), TransactionTestCase)
    underscored = {name for owner in owners for name in dir(owner) if name[0] == "_" and name[:2] != "__"}
    private = (underscored | UNDOCUMENTED | {"_from_testcase", "_TestState", "save_base"}) - ALLOWED
    used, own = set(), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.FunctionDef(name) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                own.add(name)
            case ast.Attribute(_, name) | ast.Constant(str(name)) if name in private:
                used.add(name)
            case ast.ImportFrom(str(module), names) if module.startswith("django."):
                used |= {one.name for one in names if module.startswith(PRIVATE_MODULES) or one.name[0] == "_"}
    return used - own


def test_only_two_modules_use_djangos_private_names():
    found = {str(path.relative_to(PACKAGE)): private_names_in(path.read_text()) for path in PACKAGE.rglob("*.py")}
    assert {"_db", "_raw_delete", "BaseTable", "compose_sql"} <= found.pop("models/django_internals.py")
    assert {"_from_testcase", "_fixture_teardown", "atomic_blocks"} <= found.pop("testing/django_internals.py")
    assert {path: names for path, names in found.items() if names} == {}


def test_a_queryset_tells_its_database_its_hints_and_its_slice():
    rows, schedule = Job.objects.all(), Schedule()
    assert [django_internals.chosen_database(one) for one in (rows, rows.using("other"))] == [None, "other"]
    assert django_internals.routing_hints(schedule.jobs.all()) == {"instance": schedule}
    assert [django_internals.is_sliced(one) for one in (rows, rows[:1], rows[1:])] == [False, True, True]


def test_rows_are_deleted_in_one_statement_with_no_signal(db, django_assert_num_queries):
    def complain(**kwargs):
        raise AssertionError

    echo.enqueue()
    rows = Job.objects.all()
    assert rows
    post_delete.connect(complain)
    with django_assert_num_queries(1):
        django_internals.delete_in_one_statement(rows)
    post_delete.disconnect(complain)
    assert rows
    django_internals.forget_results(rows)
    assert not rows


def test_a_row_is_written_past_its_models_checks_and_with_signals(db):
    def listen(instance, **kwargs):
        heard.append(instance)

    heard, schedule = [], Schedule(cron="nonsense")
    post_save.connect(listen)
    django_internals.write_row(schedule, "default")
    post_save.disconnect(listen)
    assert heard == list(Schedule.objects.all()) == [schedule]


@pytest.mark.postgresql
def test_values_are_quoted(db):
    with connection.cursor() as cursor:
        cursor.execute(django_internals.quoted("default", "SELECT %s, %s::int[]", ["it's", [1, 2]]))
        assert cursor.fetchone() == ("it's", [1, 2])


@pytest.mark.parametrize(
    "rolls_back", [pytest.param(way, marks=pytest.mark.django_db(transaction=not way)) for way in (True, False)]
)
def test_a_test_cases_transaction_is_told_from_any_other(rolls_back):
    with transaction.atomic():
        assert django_internals.is_inside_a_test_case("default") == rolls_back


def test_a_test_run_is_told_from_a_process_that_has_only_imported_the_helpers():
    script = """import django; django.setup()
from django.test import TransactionTestCase
before = dict(vars(TransactionTestCase))
import jobmaster.testing
assert vars(TransactionTestCase) == before
assert not jobmaster.models.django_internals.is_running_tests()"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert django_internals.is_running_tests()


def test_a_queryset_reads_a_select_in_place_of_its_table(db):
    stored, rows = Note.objects.create(text="stored"), Note.objects.all()
    django_internals.read_from(rows, lambda connection: (f"SELECT {stored.pk} AS id, %s AS text", ["made up"]))
    assert rows.filter(text__startswith="made").get().text == "made up"
    assert Note.objects.get(pk__in=rows.filter(text="made up")).text == "stored"


def test_a_foreign_keys_hooks_are_called(db, monkeypatch):
    monkeypatch.setattr(Job.schedule.field, "when_missing", lambda job, error: found)
    found = Schedule()
    assert Job(schedule_id=found.pk).schedule is found
    assert type(found.jobs).__module__ == "jobmaster.models.relations"


def test_a_connection_has_the_public_attributes_that_django_does_not_document(db):
    names = ["in_atomic_block", "errors_occurred", "queries_log", "execute_wrappers", "wrap_database_errors", "copy"]
    names.append("close_pool" if connection.vendor == "postgresql" else "transaction_mode")
    assert [name for name in names if not hasattr(connection, name)] == []


def test_a_block_of_the_projects_own_is_told_from_a_test_cases(db):
    assert not django_internals.is_in_own_atomic_block(connection)
    with transaction.atomic():
        assert django_internals.is_in_own_atomic_block(connection)


def test_a_queryset_tells_which_values_it_selects():
    selections = [Note.objects.all(), Note.objects.values("pk"), Note.objects.values_list(models.F("text"), "id")]
    assert [django_internals.selected_names(rows)[-1:] for rows in selections] == [[], ["pk"], ["id"]]
