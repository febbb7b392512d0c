import pytest
from django.db import connection, transaction

import jobmaster
from jobmaster import job
from jobmaster.exceptions import InvalidOption, InvalidPayload
from jobmaster.models import Job, Schedule, Tag
from jobmaster.testing import assert_enqueued, drain
from tests.lab import jobs
from tests.store.rows import both_databases, coordinate, finish, total

pytestmark = both_databases
tagged = jobs.echo.using(tags="value:{value}")


def ids_of(found):
    return [one.pk for one in found]


def test_the_tags_of_all_levels_add_up_and_each_finds_the_job():
    @job(name="ship", tags=["order:{order_id}", "by:{carrier}"])
    def ship(order_id, carrier="post"): ...

    first = ship.using(tags=[" express ", "order:151"]).enqueue(151)
    second = jobmaster.enqueue("ship", [151, "dhl"], tags={"{{literal}}"})
    assert first.tags == ["order:151", "by:post", "express"]
    assert second.tags == ["order:151", "by:dhl", "{literal}"]
    assert list(Job.objects.tagged(" order:151 ")) == [second, first]
    assert list(Job.objects.tagged("order:151").tagged("express")) == [first]
    assert not Job.objects.tagged("order:15")
    assert Job.objects.tagged("by:dhl").cancel() == 1
    assert Job.objects.tagged("order:151").delete()[1] == {"jobmaster.Job": 2, "jobmaster.Tag": 6}


def test_a_test_can_ask_for_some_of_a_jobs_tags():
    first, _ = tagged.using(tags="more").enqueue(1), tagged.enqueue(2)
    assert assert_enqueued(jobs.echo, tags="value:1") == assert_enqueued(jobs.echo, tags=["more", "value:1"]) == [first]
    with pytest.raises(AssertionError, match=r"echo\(2\) tags=\['value:2'\]"):
        assert_enqueued(jobs.echo, tags=["value:3"])


def test_a_job_without_tags_takes_one_statement(django_assert_num_queries):
    jobs.echo.enqueue(0)
    with transaction.atomic(), django_assert_num_queries(1):
        assert jobs.echo.enqueue(1).tags == []


def test_pages_come_from_the_index_without_a_sort():
    ids = jobs.echo.using(tags=["all", "value:{value}"]).enqueue_many((n,) for n in range(3000))[::-1]
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE jobmaster_job")
        cursor.execute("ANALYZE jobmaster_tag")
    page = Job.objects.tagged("all", before=ids[49])[:50]
    assert ids_of(Job.objects.tagged("all")[:50]) + ids_of(page) == ids[:100]
    assert "Sort" not in page.explain()
    assert "TEMP B-TREE" not in page.explain()
    assert "jobmaster_tag_text" in Job.objects.tagged("value:7")[:50].explain()


def test_a_duplicate_leaves_no_tags_behind():
    waiting = tagged.using(unique_key="one").enqueue(1)
    assert tagged.using(unique_key="one").enqueue(2).tags == ["value:1"]
    assert list(Tag.objects.values_list("job_id", "text")) == [(waiting.pk, "value:1")]


def test_occurrences_and_failure_handlers_get_the_tags_of_their_definitions():
    @job(name="handler", tags="after:{job_id}")
    def handler(job_id): ...

    @job(name="report", tags="report:{kind}", max_retries=0, on_failure=handler)
    def report(kind="sales"):
        raise ValueError

    occurrence = Schedule.objects.create(name="daily", job_name="report", every="1d").trigger()
    drain(raise_errors=False)
    assert list(Job.objects.tagged("report:sales")) == [occurrence]
    assert Job.objects.tagged(f"after:{occurrence.pk}").get().name == "handler"


def test_tags_move_with_their_job(migrate_anywhere):
    later = tagged.using(run_after="1d").enqueue(1)
    migrate_anywhere()
    coordinate()
    assert ids_of(Job.objects.in_cluster("new").tagged("value:1")) == [later.pk]
    assert total(Tag) == 1


def test_tags_are_archived_with_their_job(archive_anywhere):
    finish(ids := tagged.enqueue_many([(1,)]))
    coordinate()
    assert ids_of(Job.objects.in_cluster("attic").tagged("value:1")) == ids
    assert total(Tag) == 1


def test_tags_are_purged_with_their_job(configure):
    configure(CLUSTERS={"default": {"RETENTION_TTL": "1h"}})
    finish(tagged.enqueue_many([(1,)]))
    coordinate()
    assert total(Job) == total(Tag) == 0


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([str(n) for n in range(21)], "at most 20, not 21"),
        ([151], "must be text, not int"),
        ([" "], "must not be blank"),
        (["x" * 256], "the limit is 255"),
        (["{order}"], "has no argument 'order'"),
    ],
)
def test_bad_tags_are_refused(tags, message):
    with pytest.raises(InvalidOption, match=f"tags: .*{message}"):
        jobs.echo.using(tags=tags).enqueue(1)


def test_a_tag_that_its_argument_makes_too_long_is_refused():
    with pytest.raises(InvalidPayload, match="item 1: tags: a tag must be 1 to 255 characters long, not 306"):
        tagged.enqueue_many([(1,), ("x" * 300,)])
    assert total(Job) == total(Tag) == 0


def test_a_tag_can_neither_name_nor_quote_a_secret():
    @job(name="log_in", secret_args=["password"])
    def log_in(password): ...

    for tag in ("{password}", "for:correct horse battery"):
        with pytest.raises(InvalidOption, match="tags: is stored in plain text"):
            log_in.using(tags=[tag]).enqueue("correct horse battery")
