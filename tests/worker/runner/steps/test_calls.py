import asyncio
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest import mock

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from jobmaster import Encrypted, get_job, job
from jobmaster.exceptions import InvalidStep
from jobmaster.models import Job, Step
from jobmaster.store.db.dialects import postgresql_plans
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from jobmaster.values import bounds, cipher
from tests.lab.jobs import echo
from tests.lab.models import Note


def note(text):
    return Note.objects.create(text=text).text


def notes():
    return list(Note.objects.order_by("pk").values_list("text", flat=True))


def test_a_stored_step_is_not_run_again_and_gives_the_same_value(start):
    seen = []

    @start
    def flow(context):
        seen.append(context.step("made", lambda: {"zebra": (date(2027, 1, 2), note("once")), "a": Decimal("1.10")}))
        if context.attempt == 1:
            raise ValueError("after the step")

    drain(raise_errors=False)
    assert notes() == ["once"]
    assert repr(seen[0]) == repr(seen[1]) == repr({"zebra": [date(2027, 1, 2), "once"], "a": Decimal("1.10")})
    (step,) = flow.steps.all()
    assert (step.name, step.result, step.started_at <= step.finished_at) == ("made", seen[0], True)


def test_name_and_func_are_free_for_the_function(start):
    flow = start(lambda context: context.step("one", dict, name="n", func="f"))
    drain()
    assert get_job(flow.pk).result == {"name": "n", "func": "f"}


@pytest.mark.parametrize(
    "_", [pytest.param(commits, marks=pytest.mark.django_db(transaction=commits)) for commits in (True, False)]
)
def test_an_atomic_step_that_raises_leaves_nothing(start, _):
    def book(attempt):
        note(f"try {attempt}")
        echo.enqueue(attempt)
        if attempt == 1:
            raise ValueError("midway")

    flow = start(lambda context: context.atomic_step("book", book, context.attempt))
    drain(raise_errors=False)
    assert (notes(), [one.result for one in Job.objects.filter(name=echo.name)]) == (["try 2"], [2])
    assert [failure.error for failure in flow.failures.all()] == ["ValueError: midway"]


def test_progress_refreshes_the_retry_budget(start):
    def fails_once(number, tried=set()):  # noqa: B006
        if number not in tried:
            tried.add(number)
            raise ValueError(number)

    flow = start(lambda context: [context.step(f"part {n}", fails_once, n) for n in range(4)])
    drain(raise_errors=False)
    assert (get_job(flow.pk).status, flow.failures.count()) == ("succeeded", 4)


def test_a_replayed_step_is_no_progress(start):
    last = []

    @start
    def flow(context):
        context.step("fine", int)
        last.append(context.is_last_attempt)
        raise ValueError

    drain(raise_errors=False)
    assert (get_job(flow.pk).status, last) == ("failed", [False, True])


def test_retry_keeps_the_steps_unless_it_is_from_the_start(start):
    @start(max_retries=0)
    def flow(context):
        context.step("note", note, context.receive("text"))
        raise ValueError

    flow.signal("text", "first")
    drain(raise_errors=False)
    flow.retry()
    drain(raise_errors=False)
    assert notes() == ["first"]
    assert Job.objects.filter(pk=flow.pk).retry(from_start=True) == 1
    assert (flow.steps.count(), flow.signal("text", "second")) == (0, True)
    drain(raise_errors=False)
    assert notes() == ["first", "second"]


def inside_atomic(context):
    with transaction.atomic():
        context.step("inner", note, "never")


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("func", "message"),
    [
        (lambda c: [c.step("same", int), c.step(" same ", int)], "'same' is used twice"),
        (lambda c: c.step("", int), "name must not be blank"),
        (lambda c: c.step(7, int), "name must be text, not int"),
        (lambda c: c.step("row", Note), "'row' cannot be stored: its value is a model instance"),
        (lambda c: c.atomic_step("row", Note.objects.create), "'row' cannot be stored"),
        (lambda c: c.step("big", lambda: "x" * 2**24), "MAX_MESSAGE_BYTES allows"),
        (lambda c: c.step("async", coroutine), "only astep"),
        (inside_atomic, "cannot run inside atomic"),
        (lambda c: c.atomic_step("outer", c.step, "inner", int), "cannot run inside atomic"),
        (lambda c: c.sleep("nap", "a while"), "'nap' cannot wait"),
        (lambda c: c.sleep("nap", datetime.fromisoformat("2030-01-01")), "'nap' is a naive datetime"),
        (lambda c: c.receive("go", datetime.max.replace(tzinfo=UTC)), "'go' is in the year 9999"),
        (lambda c: c.step("called", int("7")), "In place of the function it was given a value of type int"),
        (lambda c: c.join("own", [c.job_id]), "its own job"),
        (lambda c: c.join("one", c.job_id), "needs a list of jobs"),
        (lambda c: c.join("what", ["nonsense"]), "neither a job nor its id"),
    ],
)
def test_a_misused_step_fails_the_job_at_once(start, func, message):
    flow = start(func, name="misuse")
    with pytest.raises(InvalidStep, match=message):
        drain()
    assert (get_job(flow.pk).status, notes()) == ("failed", [])


def test_a_tests_own_transaction_around_drain_is_not_the_jobs(start):
    start(lambda context: context.step("one", int, "1"))
    with transaction.atomic():
        assert drain()[0].result == 1


def test_a_name_cannot_change_its_kind_between_runs(start):
    start(lambda c: c.sleep("wait", "1h") if c.attempt > 1 else [c.step("wait", int), 1 / 0])
    with pytest.raises(ZeroDivisionError):
        drain()
    with pytest.raises(InvalidStep, match=r"stored by step\(\), so sleep\(\) needs another name"):
        drain()


def test_a_step_that_raised_may_be_tried_again_in_the_same_run(start):
    @start
    def flow(context):
        with suppress(ZeroDivisionError):
            context.step("try", lambda: 1 / 0)
        return context.step("try", lambda: 1)

    assert drain()[-1].result == 1


def test_the_number_of_steps_is_limited(start, monkeypatch):
    monkeypatch.setattr(bounds, "STEPS", 3)
    flow = start(lambda context: [context.step(str(n), int) for n in range(4)])
    with pytest.raises(InvalidStep, match="at most 3 steps"):
        drain(interrupt=True)
    assert flow.steps.count() == 3


def test_a_step_is_one_statement(start):
    @start
    def flow(context):
        context.step("first", int)
        past_django = mock.patch.object(postgresql_plans, "execute", wraps=postgresql_plans.execute)
        with CaptureQueriesContext(connection) as queries, past_django as direct:
            context.step("second", int)
        return len(queries) + direct.call_count

    assert drain()[0].result == 1


@pytest.mark.parametrize("kind", ["step", "atomic_step"])
def test_a_claim_that_is_lost_stores_nothing(start, kind):
    @start
    def flow(context):
        table(Job, "default").update(claim=None, status="cancelled")
        getattr(context, kind)("late", note, "written")

    drain(raise_errors=False)
    assert (Step.objects.count(), notes()) == (0, ["written"] if kind == "step" else [])


@pytest.mark.parametrize(("max_retries", "runs"), [(1, 3), (0, 1)])
def test_handing_over_costs_nothing_and_needs_retries(start, max_retries, runs):
    flow = start(lambda context: [context.step(text, note, text) for text in "abc"], max_retries=max_retries)
    ran = drain(interrupt=True)
    assert (len(ran), ran[-1].result, ran[-1].attempts, notes()) == (runs, [*"abc"], 1, [*"abc"])
    assert not flow.failures.exists()


def test_async_steps_take_either_kind_of_function(start):
    async def fetch(text):
        await asyncio.sleep(0)
        return text

    @start
    async def flow(context):
        together = await asyncio.gather(context.astep("a", fetch, "a"), context.astep("b", lambda: fetch("b")))
        return [*together, await context.astep("c", note, "c"), await context.aatomic_step("d", note, "d")]

    assert (drain(interrupt=True)[-1].result, notes()) == ([*"abcd"], [*"cd"])


def test_a_sync_step_in_an_async_job_is_refused_before_it_runs(start):
    @start(max_retries=0)
    async def flow(context):
        context.step("wrong", pytest.fail)

    assert "must use astep()" in drain(raise_errors=False)[0].error


@pytest.mark.django_db
def test_secrets_stay_out_of_steps_and_errors():
    @job(takes_context=True, secret_args=["card"], max_retries=0)
    def pay(context, card):
        reply = context.step(f"charge {card}", lambda: {"said": f"charged {card}", "api_token": "tok-91827364"})
        raise ValueError(f"{reply['said']} with {reply['api_token']} and {context.receive('password')}")

    paying = pay.enqueue("4242-4242-4242")
    paying.signal("password", "hunter2-hunter2")
    assert drain(raise_errors=False)[0].error == "ValueError: charged ******** with ******** and ********"
    assert "4242" not in str(list(Step.objects.values()))


@pytest.mark.django_db
def test_a_value_that_quotes_a_secret_is_encrypted_and_comes_back_whole():
    seen = []

    @job(takes_context=True, secret_args=["card"])
    def pay(context, card):
        url, state = context.step("link", "https://bank.test/{}".format, card), {"cards": []}
        for _ in context.iterate("twice", range(2), state=state):
            state["cards"].append(card)
        seen.extend([url, *state["cards"]])
        return url

    paying = pay.enqueue("4242-4242")
    assert drain(interrupt=True)[-1].result == "https://bank.test/********"
    assert seen == ["https://bank.test/4242-4242", "4242-4242", "4242-4242"]
    assert "4242-4242" not in str(list(Step.objects.values()))
    assert paying.steps.first().result.reveal() == seen[0]


def test_a_secret_that_an_earlier_run_revealed_stays_hidden(start):
    token = Encrypted(cipher.encrypt('"4242-4242"'))

    @start
    def flow(context):
        card = context.step("read", token.reveal)
        context.sleep("nap", "1h")
        return [card, len(card)]

    assert drain(advance="2h")[-1].result == ["********", 9]


def test_a_step_that_swallows_a_suspension_is_not_stored(start):
    @start
    def flow(context):
        def ask():
            with suppress(BaseException):
                return context.receive("answer")

        return context.step("ask", ask)

    drain()
    flow.signal("answer", 42)
    assert drain()[0].result == 42


def test_a_step_that_ends_beside_a_suspension_is_stored(start):
    @start
    async def flow(context):
        async def write():
            await asyncio.wait([nap])
            return await sync_to_async(note)("once")

        step = asyncio.ensure_future(context.astep("write", write))
        nap = asyncio.ensure_future(later(context))
        await asyncio.gather(step, nap, return_exceptions=True)

    async def later(context):
        await context.astep("first", int)
        await context.asleep("nap", "1h")

    assert (drain(advance="2h")[-1].status, notes()) == ("succeeded", ["once"])


def test_a_step_that_was_cancelled_may_be_tried_again_in_the_same_run(start):
    @start
    async def flow(context):
        await context.astep("first", int)
        with suppress(TimeoutError):
            await asyncio.wait_for(context.astep("fetch", asyncio.sleep, 60), 0.01)
        return await context.astep("fetch", asyncio.sleep, 0, "fetched")

    assert drain()[0].result == "fetched"
