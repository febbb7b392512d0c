import asyncio
from datetime import date

import pytest
from django.apps.registry import Apps
from django.db import models
from django.db.models import F

from jobmaster.exceptions import InvalidStep
from jobmaster.models import Job, Tag, Tally
from jobmaster.testing import drain
from jobmaster.worker.runner.steps import iteration, sources
from tests.lab.jobs import echo
from tests.lab.models import Note
from tests.monitoring.states import ago, forced


@pytest.fixture
def notes(db, monkeypatch):
    monkeypatch.setattr(sources, "_BATCH", 2)
    return [note.pk for note in Note.objects.bulk_create(Note(text=text) for text in "abcde")]


@pytest.mark.parametrize("interrupt", [False, True])
@pytest.mark.parametrize(
    ("items", "text_of"),
    [
        (Note.objects, str),
        (Note.objects.order_by("id").only("text"), str),
        (Note.objects.values(), lambda row: row["text"]),
        (Note.objects.values("text", "pk"), lambda row: row["text"]),
        (Note.objects.values_list("text", "id"), lambda row: row[0]),
        (Note.objects.values_list(F("text"), "id", named=True), lambda row: row[0]),
        (Note.objects.values_list(), lambda row: row[1]),
        (Note.objects.values_list("pk", flat=True), lambda pk: Note.objects.get(pk=pk).text),
        ([*"abcde"], str),
        (range(5), "abcde".__getitem__),
    ],
)
def test_each_item_comes_once_and_in_order(start, notes, items, text_of, interrupt):
    seen = []
    flow = start(lambda context: seen.extend(map(text_of, context.iterate("all", items))))
    assert (len(drain(interrupt=interrupt)), seen) == (5 if interrupt else 1, [*"abcde"])
    assert flow.steps.get().result["done"] == 5


def test_a_failed_item_is_repeated_with_the_state_as_the_one_before_left_it(start, notes):
    @start
    def flow(context):
        state = {"texts": [], "day": date(2027, 1, 2)}
        for note in context.iterate("all", Note.objects.all(), state=state):
            state["texts"].append(note.text)
            # More failures than it has retries.
            if (note.text, context.attempt) in [("b", 1), ("c", 2), ("e", 3)]:
                raise ValueError
        context.sleep("after", "1h")
        return state

    assert drain(advance="2h", raise_errors=False)[-1].result == {"texts": [*"abcde"], "day": date(2027, 1, 2)}
    assert flow.failures.count() == 3


def test_a_large_state_always_agrees_with_its_cursor(start):
    @start
    def flow(context):
        state = {"padding": "x" * 20_000, "seen": []}
        for number in context.iterate("all", range(50), state=state):
            state["seen"].append(number)
            if (number, context.attempt) == (40, 1):
                raise ValueError
        return state["seen"]

    assert drain(raise_errors=False)[-1].result == list(range(50))


def test_a_composite_key_is_a_cursor_too(start):
    class Pair(models.Model):
        pk = models.CompositePrimaryKey("id", "text")
        id, text = models.IntegerField(), models.TextField()

        class Meta:
            app_label, db_table, managed, apps = "lab", Note._meta.db_table, False, Apps()

        def __str__(self):
            return self.text

    Note.objects.bulk_create(Note(text=text) for text in "abc")
    seen = []
    start(lambda context: seen.extend(map(str, context.iterate("all", Pair.objects.all()))))
    drain(interrupt=True)
    assert seen == [*"abc"]


def test_an_item_that_always_fails_uses_up_the_retries(start):
    start(lambda context: [1 / number for number in context.iterate("all", [2, 1, 0])])
    assert [one.status for one in drain(raise_errors=False)] == ["queued", "failed"]


def test_rows_may_be_deleted_as_they_come(start, notes):
    start(lambda context: [note.delete() and None for note in context.iterate("all", Note.objects.all())])
    drain(interrupt=True)
    assert not Note.objects.exists()


def test_a_sleep_in_the_loop_goes_on_at_its_item(start):
    seen = []

    @start
    def flow(context):
        for name in context.iterate("all", ["a", "b"]):
            context.sleep(f"before {name}", "1h")
            seen.append(name)

    drain(advance="3h")
    assert seen == ["a", "b"]


@pytest.mark.parametrize("between", ["hand-over", "retry", "sleep"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_no_item_gets_the_step_of_an_item_of_an_earlier_run(start, between, is_nested):
    seen = []

    @start
    def flow(context):
        for letter in context.iterate("all", ["a", "b"]):
            if (between, letter, context.attempt) == ("retry", "b", 1):
                raise ValueError
            if between == "sleep":
                context.sleep(f"before {letter}", "1h")
            for _ in context.iterate(f"parts of {letter}", [1]) if is_nested else [1]:
                seen.append(context.step("fixed", str.upper, letter))
            context.step(f"after {letter}", str)

    drain(interrupt=between == "hand-over", advance="3h", raise_errors=False)
    flow.refresh_from_db()
    assert flow.status == "failed" and "'fixed' is used twice" in flow.error
    assert flow.steps.get(name="all").result["done"] == 1 and set(seen) == {"A"}


def test_items_that_are_repeated_get_their_own_steps_again(start, monkeypatch):
    """A large state is not copied after every item, so the cursor lags as it does after a crash."""
    monkeypatch.setattr(iteration, "_SHARE_FOR_COPYING", 1e-12)
    seen, called = [], []

    @start
    def flow(context):
        for number in context.iterate("all", range(4), state={"padding": "x" * 20_000}):
            seen.append(context.step(f"item {number}", lambda number: called.append(number) or number, number))
            if (number, context.attempt) == (2, 1):
                raise ValueError

    assert drain(raise_errors=False)[-1].status == "succeeded"
    assert (seen, called) == ([0, 1, 2, 1, 2, 3], [0, 1, 2, 3])


def test_a_step_beside_a_loop_or_after_its_break_belongs_to_no_item(start):
    @start
    async def flow(context):
        began, stepped = asyncio.Event(), asyncio.Event()

        async def loop():
            async for number in context.aiterate("all", range(3)):
                began.set()
                await stepped.wait()
                if number == 2:
                    break
            return await context.astep("after", str, "after")

        async def beside():
            await began.wait()
            try:
                return await context.astep("beside", str, "beside")
            finally:
                stepped.set()

        values = await asyncio.gather(loop(), beside())
        await context.asleep("a while", "1h")
        return values

    assert drain(advance="2h")[-1].result == ["after", "beside"]


def test_no_item_of_an_async_loop_gets_the_step_of_another(start):
    @start
    async def flow(context):
        async for letter in context.aiterate("all", ["a", "b"]):
            await context.astep("fixed", str.upper, letter)

    with pytest.raises(InvalidStep, match="'fixed' is used twice"):
        drain(interrupt=True)


def test_the_cursor_is_stored_as_time_passes(start, monkeypatch):
    monkeypatch.setattr(iteration, "_STORE_EVERY", 0)
    monkeypatch.setattr(iteration, "_LOOK_EVERY", 0)

    @start
    def flow(context):
        return [[step.result["done"] for step in flow.steps.all()] for _ in context.iterate("all", range(3))]

    assert drain()[0].result == [[], [1], [2]]


def test_a_sequence_that_has_changed_fails_the_job(start):
    items = [Note(pk=1, text="a"), {"set": {1, 2}}, object(), 4]

    @start
    def flow(context):
        for item in context.iterate("all", items):
            if item is items[0]:
                items[0].text, items[2] = "edited", object()
            elif item is items[2]:
                items.append(5)

    with pytest.raises(InvalidStep, match="items of 'all' have changed"):
        drain(interrupt=True)
    assert flow.steps.get().result["done"] == 3


@pytest.mark.parametrize(
    ("items", "state", "message"),
    [
        (Note.objects.all()[:3], None, "a sliced or combined queryset"),
        (Note.objects.order_by("-pk"), None, "an ordered queryset"),
        (Note.objects.order_by("text"), None, "an ordered queryset"),
        (Note.objects.reverse(), None, "an ordered queryset"),
        (Note.objects.values("text"), None, "values without the primary key"),
        ({1, 2}, None, "a set, but needs a queryset, or a sequence"),
        ([1], [], "must be a dict, not a list"),
        ([1], {"seen": set()}, r"its state\['seen'\] is a set"),
    ],
)
def test_what_cannot_be_continued_is_refused(start, items, state, message):
    start(lambda context: context.iterate("all", items, state=state))
    with pytest.raises(InvalidStep, match=message):
        drain()


def test_aiterate(start, notes):
    @start
    async def flow(context):
        state = {"text": ""}
        async for note in context.aiterate("all", Note.objects.all(), state=state):
            state["text"] += note.text
            if (note.text, context.attempt) == ("c", 1):
                raise ValueError
        return state["text"]

    assert drain(raise_errors=False, interrupt=True)[-1].result == "abcde"


def test_rows_that_share_a_key_are_not_skipped(start, notes):
    """The key stands for them all, and the second batch would begin after it."""
    Job.objects.bulk_create(Job(name=echo.name, status="succeeded") for _ in range(2))
    first, second = Job.objects.order_by("pk")
    Tag.objects.bulk_create([Tag(job=first, text="a"), Tag(job=second, text="b"), Tag(job=second, text="c")])
    jobs = Job.objects.filter(name=echo.name, tag_rows__isnull=False)
    start(lambda context: [job.pk for job in context.iterate("alike", jobs)], name="alike")
    assert set(drain()[0].result) == {first.pk, second.pk}
    start(lambda context: list(context.iterate("tags", jobs.values_list("pk", "tag_rows__text"))))
    with pytest.raises(InvalidStep, match="different rows with one primary key"):
        drain()


def test_the_keys_of_a_sequences_dicts_may_be_of_any_kind(start):
    items = [{None: 1, "a": 2}, {date(2027, 1, 1): 3}]

    @start
    def flow(context):
        for _ in context.iterate("all", items):
            items[1] = {date(2027, 1, 2): 3}

    with pytest.raises(InvalidStep, match="have changed"):
        drain(interrupt=True)


def test_a_job_that_has_handed_over_waits_from_then(start):
    flow = start(lambda context: list(context.iterate("all", range(3))))
    # As if its first run had begun an hour ago.
    forced(flow, created_at=ago(hours=1), run_after=ago(hours=1))
    assert len(drain(interrupt=True)) == 3
    assert Tally.objects.get(outcome="succeeded").longest_wait < 600
