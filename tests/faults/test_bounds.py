"""Each stated limit: what is just within it is taken, and what is past it is refused with the limit, or cut to it."""

import io

import pytest

import jobmaster
from jobmaster import JobDefinition
from jobmaster.cron.timing import MAX_LENGTH
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Job, Schedule
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.schedules import import_export
from jobmaster.values import bounds
from tests.lab import jobs
from tests.lab.wordy_jobs import ramble


def using(**options):
    return jobs.echo.using(**options).enqueue()


def schedule(**fields):
    timing = {} if "cron" in fields else {"every": "1h"}
    return Schedule.objects.create(**{"name": "a schedule", "job_name": jobs.echo.name} | timing | fields)


def nested(depth):
    return [nested(depth - 1)] if depth > 1 else []


def cron_of_length(length):
    return ("0," * ((length - 9) // 2) + "0 * * * *").rjust(length, "0")


def import_of_size(size):
    return import_export.import_file(io.BytesIO(b'{"schedules": []}'.ljust(size)))


# The limit, and a call that hands in something of a given size.
REFUSED = {
    "job name": (bounds.NAME_LENGTH, lambda n: JobDefinition(nested, name="x" * n).enqueue(1)),
    "alias": (bounds.NAME_LENGTH, lambda n: JobDefinition(nested, aliases=["x" * n])),
    "on_failure": (bounds.NAME_LENGTH, lambda n: using(on_failure="x" * n)),
    "schedule name": (bounds.NAME_LENGTH, lambda n: schedule(name="x" * n)),
    "lane": (bounds.SHORT_NAME_LENGTH, lambda n: using(lane="x" * n)),
    "schedule's lane": (bounds.SHORT_NAME_LENGTH, lambda n: schedule(lane="x" * n)),
    "paused lane": (bounds.SHORT_NAME_LENGTH, lambda n: lanes.set_paused(clusters.get(), "x" * n, True)),
    "unique key": (bounds.KEY_LENGTH, lambda n: using(unique_key="x" * n)),
    "concurrency key": (bounds.KEY_LENGTH, lambda n: using(concurrency_limit=1, concurrency_key="x" * n)),
    "rate key": (bounds.KEY_LENGTH, lambda n: using(rate_limit="1/s", rate_key="x" * n)),
    "filled key": (bounds.KEY_LENGTH, lambda n: jobs.echo.using(unique_key="{value}").enqueue("x" * n)),
    "singleton key": (bounds.KEY_LENGTH, lambda n: schedule(singleton_key="x" * n)),
    # The list of arguments is the first level.
    "nesting": (bounds.NESTING, lambda n: jobs.echo.enqueue(nested(n - 1))),
    "integer": (bounds.INTEGER_BITS, lambda n: jobs.echo.enqueue(2**n - 1)),
    "retries": (bounds.COUNT, lambda n: using(max_retries=n)),
    "concurrency": (bounds.COUNT, lambda n: using(concurrency_limit=n)),
    "rate": (bounds.RATE, lambda n: using(rate_limit=f"{n}/s")),
    "retry delays": (bounds.RETRY_DELAYS, lambda n: using(retry_delay=[1] * n)),
    "cron": (MAX_LENGTH, lambda n: schedule(cron=cron_of_length(n))),
}


@pytest.mark.parametrize(("limit", "hand_in"), REFUSED.values(), ids=REFUSED)
def test_one_past_a_limit_is_refused_with_the_limit(db, limit, hand_in):
    with pytest.raises(JobMasterError, match=rf"\b{limit}\b") as refusal:
        hand_in(limit + 1)
    assert len(str(refusal.value)) < 400
    assert not Job.objects.exists() and not Schedule.objects.exists()
    hand_in(limit)


def test_a_long_name_is_refused_when_enqueueing_by_name(db):
    with pytest.raises(JobMasterError, match=f"the limit is {bounds.NAME_LENGTH}"):
        jobmaster.enqueue("x" * 10**6)


def test_a_long_cluster_name_is_refused(db):
    with pytest.raises(JobMasterError, match=f"the limit is {bounds.SHORT_NAME_LENGTH}"):
        using(cluster="x" * (bounds.SHORT_NAME_LENGTH + 1))


def test_too_long_a_duration_is_refused(db):
    using(timeout="36500d")
    with pytest.raises(JobMasterError, match="at most 100 years"):
        using(timeout="36501d")


def test_an_import_is_refused_without_reading_past_its_limit(db):
    import_of_size(bounds.IMPORT_BYTES)
    file = io.BytesIO(b" " * (bounds.IMPORT_BYTES + 100))
    with pytest.raises(JobMasterError, match="over the limit of 32 MiB"):
        import_export.import_file(file)
    assert file.tell() == bounds.IMPORT_BYTES + 1


def test_what_a_job_says_is_cut_in_the_middle(processes, configure):
    configure(IMPORTS=["tests.lab.wordy_jobs"])
    wordy = ramble.enqueue(100_000)
    processes.burst()
    wordy.refresh_from_db()
    for text, limit in (
        (wordy.error, bounds.ERROR_LENGTH),
        (wordy.failures.get().traceback, bounds.TRACEBACK_LENGTH),
        (wordy.logs.get().message, bounds.LOG_LINE_LENGTH),
        (wordy.progress["message"], bounds.PROGRESS_MESSAGE_LENGTH),
    ):
        assert limit - 10 <= len(text) <= limit
        assert "start" in text and " ... " in text and text.rstrip().endswith("end")
