"""Makes the data to upgrade. Only the released code runs this, so the private names here are those of the release.

Each job has a label in its metadata, by which the tests know it.
"""

# The linter would sort the modules that have since moved among those of other packages.
# isort: skip_file
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta, timezone
from datetime import time as time_of_day
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import psutil
from django.core.management import call_command
from django.db import transaction

from jobmaster.agents import asking, reads, serving
from jobmaster.agents.changes import Request
from jobmaster.models import Agent, Cluster, Job, Schedule, Worker
from jobmaster.process.connections import ThreadConnections
from jobmaster.store import claim, clusters, events, moves, retention
from tests.support.waiting import wait_for, wait_for_status
from tests.upgrade import reading
from tests.upgrade.project import jobs
from tests.upgrade.project.agent import call_hub

BERLIN = ZoneInfo("Europe/Berlin")
PAYLOADS = {
    "text": ["", "Grüße, 世界 🎉", 'it\'s "quoted" \\ 100% %s\n'],
    "numbers": [0, -1, 2**63, 10**30, 1.5, 1.0, 1e-7, 1e300, True, None],
    "decimal": [Decimal("19.90"), Decimal("-1E+3"), Decimal("Infinity")],
    "datetime": [
        datetime(2001, 2, 3, 4, 5, 6, 7, tzinfo=UTC),
        datetime(2001, 10, 28, 2, 30, fold=1, tzinfo=BERLIN),
        datetime(2001, 2, 3, tzinfo=timezone(timedelta(hours=5, minutes=30))),
        datetime.fromisoformat("2001-02-03T04:05"),
    ],
    "date and time": [date(2001, 2, 3), time_of_day(4, 5, 6, 7), time_of_day(4, 5, tzinfo=BERLIN)],
    "timedelta": timedelta(days=-1, seconds=2, microseconds=3),
    "uuid": UUID(int=42),
    "containers": {"tuple": (1, [2, {}]), "looks tagged": {"$type": "decimal", "$value": "1"}},
}
STEPS = ("frozen", "copied", "departed", "activated")
WORKER = [sys.executable, "-m", "django", "jobmaster_worker"]
AS_WORKER = os.environ | {"UPGRADE_VERSION": "worker"}


def add(label, definition=jobs.echo, *args, kwargs=None, metadata=None, **options):
    return definition.using(metadata={"label": label, **(metadata or {})}, **options).enqueue(*args, **kwargs or {})


def add_schedule(name, **fields):
    defaults = {"job_name": "echo", "cron": "" if "every" in fields else "0 3 * * *", "metadata": {"label": name}}
    return Schedule.objects.create(name=name, **defaults | fields)


def add_payloads(label):
    for kind, value in PAYLOADS.items():
        add(f"{label} {kind}", jobs.echo, value, kwargs={"value": value}, metadata={"value": value})


def write():
    Cluster.objects.create(name="old")
    Cluster.objects.create(
        name="reports",
        archive_to="attic",
        retention_ttl="300d",
        time_zone="America/Sao_Paulo",
        default_timeout="5m",
        default_max_retries=7,
        transient_threshold="1h",
        max_message_bytes=-1,
        disabled_priorities=["very_low"],
    )
    finished_work()
    work_of_a_worker_that_vanishes()
    waiting_work()
    schedules_at_rest()
    interrupted_moves()
    retention.request_purge(retention.older_than(clusters.get("reports"), timedelta(0), ("failed",)), "admin")
    events.report_problem(clusters.get("old"), "migration of schedules", "The target was down.")
    agents()


def finished_work():
    add_payloads("echoed")
    add("talkative", jobs.chatter, kwargs={"password": "hunter2-hunter2"})
    add("raised", jobs.misbehave, "raise", on_failure=jobs.alert)
    add("crashed", jobs.misbehave, "crash")
    add("timed out", jobs.linger, timeout="200ms", max_retries=0)
    add("snoozed", jobs.misbehave, "snooze")
    add("to be retried", jobs.stumble)
    add("cancelled", run_after="1h").cancel()
    add("to be purged", jobs.misbehave, "raise", cluster="reports")
    add("not to be purged", cluster="reports")
    for step in (*STEPS, "archived"):
        add(f"archiving {step}", jobs.chatter, "hunter2-hunter2", cluster="reports")
    for step in STEPS:
        add(f"moving {step}", jobs.stumble, cluster="old", concurrency_limit=1, concurrency_key=step)
    for number in (1, 2):
        add(f"hourly {number}", rate_limit="2/1h", rate_key="hourly")
        add(f"monthly {number}", rate_limit="2/30d", rate_key="monthly")
        add(f"quarterly {number}", rate_limit="3/90d", rate_key="quarterly")
    subprocess.run([*WORKER, "--burst"], env=AS_WORKER, check=True)
    subprocess.run([*WORKER[:-1], "jobmaster_coordinator", "--once"], env=AS_WORKER, check=True)


def work_of_a_worker_that_vanishes():
    worker = subprocess.Popen([*WORKER, "--processes", "10"], env=AS_WORKER)
    try:
        keep_the_worker_busy()
    finally:
        # The supervisor first, or it would store the deaths of its runners.
        for process in [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]:
            process.send_signal(signal.SIGSTOP)
        for process in [*psutil.Process(worker.pid).children(recursive=True), psutil.Process(worker.pid)]:
            process.kill()
        worker.wait()
    Job.objects.get(metadata__label="running, and cancelled").cancel()
    # A real worker's claim lasts too short a time to be caught, so these are claimed in its name.
    add("claimed", lane="claims")
    add("claimed with a limit", jobs.linger, lane="claims", concurrency_limit=1, concurrency_key="tenant:1")
    add("claimed with a unique key", jobs.reindex, 2, lane="claims")
    claimant = claim.Claimant(Worker.objects.get(cluster="default").pk, frozenset(["echo", "linger", "reindex"]))
    assert len(claim.claim(clusters.get(), claimant, "claims", {Job().priority: 3}, {}).claims) == 3


def keep_the_worker_busy():
    def limited(label, **options):
        return add(label, jobs.linger, concurrency_limit=1, concurrency_key="tenant:1", **options)

    singleton = add_schedule("singleton", job_name="linger", singleton_key="shared key", overlap="queue")
    running = [
        add("running", jobs.linger),
        add("running, at most once", jobs.linger, max_retries=0, on_failure=jobs.alert),
        add("running, and cancelled", jobs.linger),
        limited("holding a slot"),
        singleton.trigger(),
    ]
    for job in running:
        wait_for_status(job, "running")
    blocked = [limited(f"behind a slot, {priority}", priority=priority) for priority in ("low", "medium", "high")]
    blocked += [singleton.trigger(), singleton.trigger()]
    blocked += [add(f"hourly {number}", rate_limit="2/1h", rate_key="hourly") for number in (3, 4)]
    blocked += [add("monthly 3", rate_limit="2/30d", rate_key="monthly")]
    for job in blocked:
        wait_for_status(job, "blocked")
    singleton.pause()

    overlapping = add_schedule("overlapping", every="1s", singleton_key="shared key")
    wait_for(overlapping.jobs.filter(status="skipped").exists)
    overlapping.pause()
    wait_for(lambda: not overlapping.jobs.filter(finished_at=None).exists())

    quarantined = add_schedule("quarantined", job_name="reindex", args=[3], every="1h")
    Schedule.objects.filter(pk=quarantined.pk).update(args=[3, "too many"], next_run_at=quarantined.created_at)
    wait_for(Schedule.objects.exclude(quarantine="").exists)

    for label, options in {"fits no worker": {"colour": "red"}, "fits the next worker": {"width": 80}}.items():
        add(label, jobs.resize, "cat.png", kwargs=options)
        wait_for(Job.objects.filter(metadata__label=label, error__contains="left it alone").exists)


def waiting_work():
    add_payloads("to echo")
    add("due in an hour", run_after="1h", priority="critical", lane="mail", retry_delay=["1s", "1m"])
    add("due in two months", run_after="60d")
    add("unique", jobs.reindex, 1)
    add("behind one that fits no worker", jobs.resize, "dog.png")
    for number in (3, 4):
        add(f"quarterly {number}", rate_limit="3/90d", rate_key="quarterly")
    call_command("jobmaster", "lanes", "pause", "exports")
    add("in a paused lane", lane="exports")

    parents = [Job.objects.get(metadata__label=label) for label in ("talkative", "running", "to be retried")]
    child = add("child", jobs.summarise, depends_on=parents)
    add("grandchild", jobs.summarise, depends_on=[child])
    doomed = add("doomed", jobs.misbehave, "raise")
    add("child of the doomed", jobs.summarise, depends_on=[doomed])
    add("forgiving child", jobs.summarise, depends_on=[doomed, child], allow_failed_dependencies=True)


def schedules_at_rest():
    Schedule.objects.get(name="paused in code").pause()
    add_schedule("draft", status="draft")
    add_schedule("retired").retire()
    add_schedule(
        "with every field",
        args=[PAYLOADS["decimal"]],
        kwargs={"at": PAYLOADS["datetime"], "password": "hunter2-hunter2"},
        every="90d",
        time_zone="Asia/Kolkata",
        start_at=datetime.now(UTC) + timedelta(days=30),
        end_at=datetime.now(UTC) + timedelta(days=900),
        misfire="catch_up",
        max_catch_up=5,
        overlap="allow",
        singleton_key="its own",
        lane="mail",
        priority="high",
        timeout="90s",
        max_retries=2,
        retry_delay=["1s", "1m"],
    )


def interrupt_move(model, source, target, rows, last_step):
    source, target = clusters.get(source), clusters.get(target)
    with transaction.atomic():
        move = moves.freeze(model, source, target, [row.pk for row in rows])
    steps = [lambda: moves.copy(source, move), lambda: moves.depart(source, move), lambda: moves.activate(move)]
    for step in steps[: STEPS.index(last_step)]:
        step()
    return move


def interrupted_moves():
    schedules = {step: add_schedule(f"moving schedule {step}", cluster="old", misfire="catch_up") for step in STEPS}
    add_schedule("schedule yet to move", cluster="old", status="paused")
    old = Cluster.objects.get(name="old")
    old.migrate_to = "new"
    old.save()
    for number, step in enumerate(STEPS):
        job = Job.objects.get(metadata__label=f"moving {step}")
        add(f"child of moving {step}", jobs.summarise, cluster="old", depends_on=[job])
        unique = add(f"unique, moving {step}", jobs.reindex, number, cluster="old", run_after="60d")
        interrupt_move(Job, "old", "new", [job, unique], step)
        interrupt_move(Schedule, "old", "new", [schedules[step]], step)
        interrupt_move(Job, "reports", "attic", Job.objects.filter(metadata__label=f"archiving {step}"), step)
    add("yet to move", cluster="old")
    archived = Job.objects.filter(metadata__label="archiving archived")
    moves.finish(clusters.get("reports"), interrupt_move(Job, "reports", "attic", archived, "frozen"))


def agents():
    """The hub's agents are this same installation, which answers with an agent's own code."""

    def answer():
        while requests := call_hub("north", "poll", {"holding": []})["requests"]:
            for fields in requests:
                deadline = time.monotonic() + fields.pop("seconds_left")
                call_hub("north", "reply", serving.reply_to(Request(deadline=deadline, **fields)))

    for name in ("north", "south"):
        call_hub(name, "register", {"name": name, "version": "0.1.0", "read_only": False, "shares_payloads": True})
        call_hub(name, "report", reads.report(ThreadConnections("the agent")))
    call_hub("south", "goodbye", {})
    north = Agent.objects.get(name="north")
    succeeded = Job.objects.get(metadata__label="talkative")
    asking.change(north, "enqueue", {"job_name": "echo", "args": '["from the hub"]'}, "admin")
    asking.change(north, "retry", {"id": str(succeeded.pk), "job_name": "chatter"}, "admin")
    client = reading.logged_in()
    for path in reading.agent_pages(north):
        client.get(reading.ADMIN + path)
    answer()
    asking.change(north, "enqueue", {"job_name": "echo", "args": '["still asked for"]'}, "admin")
