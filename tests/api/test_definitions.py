import subprocess
import sys
import textwrap

import pytest
from django.core.exceptions import ImproperlyConfigured

import jobmaster
from jobmaster import Priority, job
from jobmaster.exceptions import InvalidOption, InvalidSchedule
from jobmaster.values import backoff
from jobmaster.values.ids import new_id
from tests.lab import jobs
from tests.support.processes import ROOT


def test_a_job_is_still_a_plain_function():
    assert jobs.echo(3) == 3
    assert (jobs.mark.name, jobs.mark.__name__) == ("tests.lab.jobs.mark", "mark")
    assert jobs.mark.__doc__.startswith("Write its start")
    assert jobmaster.current_context() is None


def test_the_package_imports_before_django_is_set_up():
    code = "from jobmaster import Priority, job, schedule\nschedule(cron='@daily')(job(priority='high')(lambda: 1))"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env={}, check=True)


@pytest.mark.parametrize("spelling", ["very_low", "VERY_LOW", "VeryLow", " very low ", "very-low", Priority.VERY_LOW])
def test_a_priority_can_be_spelt_many_ways(spelling):
    assert Priority.parse(spelling) is Priority.VERY_LOW


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"priority": "urgent"}, "priority: 'urgent' is not a priority"),
        ({"timeout": 0}, "timeout: must be longer than zero"),
        ({"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        ({"max_retries": -1}, "max_retries: must be a whole number"),
        ({"retry_delay": []}, "retry_delay: must list"),
        ({"retry_on": "ValueError"}, "retry_on"),
        ({"run_after": 5}, "run_after is not an option here"),
        ({"lane": "x" * 101}, "lane: is 101 characters long; the limit is 100"),
        ({"name": "x" * 201}, "name: is 201 characters long; the limit is 200"),
        ({"name": "a\nb"}, "control character"),
        ({"unique_key": "x" * 256}, "the limit is 255"),
        ({"unique_key": "{nope}"}, "has no argument 'nope'"),
        ({"unique_key": "{value.__class__}"}, "must be a plain argument name"),
        ({"unique_key": "{value:>999999999}"}, "must be a plain argument name"),
        ({"rate_limit": "fast"}, "is not a rate"),
        ({"rate_limit": "100/M"}, "ambiguous"),
        ({"timeout": "never", "concurrency_limit": 2}, "give a long timeout, .* or drop the limit"),
        ({"concurrency_limit": 0}, "concurrency_limit"),
        ({"on_failure": print}, "decorated with @job"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_written(options, cause):
    with pytest.raises(InvalidOption, match=cause):
        job(**options)(lambda value: None)


@pytest.mark.parametrize(("rate", "seconds"), [("5/S", 1), ("5/Minute", 60), ("5 / 2 hours", 7200), ("5/1H30M", 5400)])
def test_a_rate_takes_any_duration(rate, seconds):
    assert job(rate_limit=rate)(lambda: None).spec.options["rate_limit"] == [5, seconds]


@pytest.mark.parametrize(("of_job", "of_schedule"), [("never", None), ("1h", " Never ")])
def test_a_schedule_with_no_timeout_must_allow_overlaps(of_job, of_schedule):
    defined = job(timeout=of_job)(lambda: None)
    with pytest.raises(InvalidSchedule, match=r'^timeout: cannot be "never" .* overlap="allow"'):
        jobmaster.schedule(every="1h", timeout=of_schedule)(defined)
    jobmaster.schedule(name="overlapping", every="1h", timeout=of_schedule, overlap="allow")(defined)
    jobmaster.schedule(name="bounded", every="1h", timeout="1h")(defined)


def test_a_generator_is_refused():
    with pytest.raises(InvalidOption, match="generator"):
        job(lambda: (yield))


def test_two_functions_cannot_share_a_name():
    with pytest.raises(ImproperlyConfigured, match="used by both"):
        job(aliases=[jobs.echo.name])(lambda: None)


def test_back_off_triples_up_to_its_cap():
    for retries_used, longest in [(0, 10), (1, 30), (2, 90), (5, 2430), (6, 3600), (2000, 3600), (2**40, 3600)]:
        delays = {backoff.retry_delay(retries_used, None) for _ in range(20)}
        assert len(delays) > 1
        assert 0.9 * longest <= min(delays) <= max(delays) <= longest
    assert [backoff.retry_delay(used, [1, 5]) for used in (0, 1, 2000)] == [1, 5, 5]


def test_ids_are_ordered_by_time():
    ids = [new_id() for _ in range(5000)]
    assert ids == sorted(set(ids))
    assert {pk.version for pk in ids} == {7}


@pytest.mark.slow
@pytest.mark.sqlite
def test_mypy_checks_the_arguments_of_enqueue(tmp_path):
    pytest.importorskip("mypy")
    source = textwrap.dedent("""\
        from jobmaster import JobContext, job
        @job
        def bare(n: int) -> str: ...
        @job(takes_context=True, timeout="1m")
        def aware(context: JobContext, n: int) -> None: ...
        bare.enqueue(1); bare(1).upper(); aware.using(lane="x").enqueue(n=1)
        bare.enqueue("1")  # wrong
        aware.enqueue()  # wrong
        bare.using(lain="x")  # wrong
        async def main() -> None:
            await aware.aenqueue(None)  # wrong
    """)
    (tmp_path / "sample.py").write_text(source)
    options = ["--disable-error-code", "empty-body", "--follow-imports", "silent", "--cache-dir", ".mypy_cache/sample"]
    found = subprocess.run(
        [sys.executable, "-m", "mypy", *options, tmp_path / "sample.py"], cwd=ROOT, capture_output=True, text=True
    ).stdout
    flagged = {int(line.split(":")[1]) for line in found.splitlines() if ": error:" in line}
    assert flagged == {number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")}, found
