"""Keys take turns."""

import pytest

import jobmaster
from jobmaster.exceptions import InvalidOption, InvalidTransition
from jobmaster.models import Job
from jobmaster.testing import drain
from jobmaster.values.turns import turn_of
from tests.lab import jobs
from tests.store.jobs.steps import succeed, take_keyed
from tests.store.rows import both_databases, coordinate
from tests.support.waiting import wait_for, wait_for_status

pytestmark = pytest.mark.django_db(transaction=True)
fair = jobs.echo.using(fair_key="{value}")


def served(count, at_once=1):
    """The values of the next jobs that one worker runs."""
    values, after = [], {}
    while len(values) < count:
        batch = take_keyed(at_once, after)
        after |= batch.reached
        values += [Job.objects.get(pk=claim.job.id).args[0] for claim in batch.claims]
        assert batch.reached
        succeed(batch.claims)
    return "".join(values)


def rounds(text, size):
    return ["".join(sorted(text[start : start + size])) for start in range(0, len(text), size)]


@pytest.mark.parametrize("at_once", [1, 2, 6])
@pytest.mark.parametrize(
    "options",
    [
        {"fair_key": "{value}"},
        {"concurrency_limit": 9, "concurrency_key": "{value}"},
        {"rate_limit": "99/m", "rate_key": "{value}"},
    ],
    ids=["fair", "concurrency", "rate"],
)
def test_a_key_waits_for_one_turn_of_each_other(options, at_once):
    jobs.echo.using(**options).enqueue_many(map(tuple, "a" * 20 + "bb" + "cc"))
    assert rounds(served(12, at_once), 3) == ["abc", "abc", "aaa", "aaa"]


def test_a_key_alone_fills_a_whole_claim_in_order():
    ids = fair.enqueue_many([("a",)] * 9)
    batch = take_keyed(8)
    assert ([claim.job.id for claim in batch.claims], len(batch.has_more)) == (list(map(str, ids[:8])), 1)
    assert take_keyed(8, batch.reached).has_more == set()


def test_fair_keys_take_turns_behind_one_limit():
    fair.using(concurrency_limit=1).enqueue_many(map(tuple, "a" * 9 + "bbb" + "ccc"))
    _, *rest = served(7, at_once=20)
    assert rounds(rest, 3) == ["abc", "abc"]


def test_drain_gives_fair_keys_turns_and_runs_other_keys_in_order():
    fair.enqueue_many(map(tuple, "aaab"))
    assert rounds([job.args[0] for job in drain()], 2) == ["ab", "aa"]
    limited = jobs.echo.using(concurrency_limit=1, concurrency_key="{value}")
    for value in "qwertyq":
        (jobs.echo if value == "r" else limited).enqueue(value)
    assert "".join(job.args[0] for job in drain()) == "qwertyq"


def test_a_fair_key_is_checked_and_shown():
    with pytest.raises(InvalidOption, match="has no argument 'tenant'"):
        jobs.echo.using(fair_key="{tenant}").enqueue()
    job = fair.enqueue("acme")
    assert (job.fair_key, jobmaster.get_job(job.pk).fair_key, jobs.echo.enqueue().fair_key) == ("acme", "acme", "")
    with pytest.raises(InvalidTransition, match="a key that was made for its call"):
        Job.objects.filter(pk=job.pk).update(args=["other"])


@both_databases
def test_turns_come_through_a_migration(migrate):
    migrate()
    fair.enqueue_many(map(tuple, "aaab"))
    coordinate()
    ran = drain()
    assert ({job.cluster for job in ran}, rounds([job.args[0] for job in ran], 2)) == ({"new"}, ["ab", "aa"])


@pytest.mark.slow
def test_a_worker_gives_jobs_with_no_key_half_the_starts(processes, ledger):
    jobs.mark.using(fair_key="{metadata[n]}", metadata={"n": "big"}).enqueue_many([("big", None, 0.02)] * 500)
    for tenant in range(9):
        jobs.mark.using(fair_key=f"{tenant}").enqueue_many([("small", None, 0.02)] * 20)
    jobs.mark.enqueue_many([("plain", None, 0.02)] * 500)
    processes.worker()
    wait_for(lambda: len(ledger.labels()) >= 60)
    first = ledger.labels()[:60]
    assert 20 <= first.count("plain") <= 40
    assert 1 <= first.count("big") <= 8


def test_keys_that_are_handed_back_behind_a_slow_job_keep_their_turns(processes, ledger):
    *quick, slow, last = keys = sorted(map(str, range(30)), key=lambda key: turn_of({"fair_key": key}))
    for key in (*quick, last):
        jobs.mark.using(fair_key=key).enqueue_many([(key,)] * 12)
    jobs.mark.using(fair_key=slow).enqueue_many([(slow, None, 0.2)] * 12)
    processes.worker("--lane", "default:1")
    wait_for(lambda: ledger.labels().count(slow) >= 6)
    labels = ledger.labels()
    assert min(map(labels.count, keys)) >= 4


@pytest.mark.slow
def test_short_jobs_follow_each_other_in_a_slot_and_a_slow_one_sends_the_rest_back(processes, ledger):
    limited = jobs.mark.using(concurrency_limit=1)
    limited.enqueue_many((number,) for number in range(300))
    slow = limited.enqueue(300, gate="go")
    *_, last = limited.enqueue_many((number,) for number in range(301, 400))
    processes.worker()
    wait_for_status(slow, "running")
    wait_for(lambda: Job.objects.filter(status="blocked").count() == 99)
    ledger.open("go")
    wait_for_status(Job.objects.get(pk=last), "succeeded")
    assert (ledger.most_at_once(), ledger.labels()) == (1, list(range(400)))


def test_a_search_passes_many_full_keys_at_once_and_claims_only_its_quota():
    rated = jobs.echo.using(rate_limit="1/h", rate_key="{value}")
    rated.enqueue_many((key,) for key in range(40))
    succeed(take_keyed(40).claims)
    rated.enqueue_many((key,) for key in range(43))
    after, claimed = {}, []
    for _ in range(4):
        batch = take_keyed(1, after, extra=50)
        after |= batch.reached
        claimed.append(len(batch.claims))
    assert (claimed, batch.has_more, Job.objects.filter(status="blocked").count()) == ([1, 1, 1, 0], set(), 40)
