"""What the project does after the upgrade, by the public API and the commands. Each returns what it saw."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress

from django.core.management import call_command

import jobmaster
from jobmaster.exceptions import InvalidPayload
from jobmaster.models import Agent, Job, Schedule
from tests.support.waiting import PATIENCE, wait_for
from tests.upgrade import reading
from tests.upgrade.project.agent import call_hub

MANAGE = [sys.executable, "-m", "django"]


def enqueue_by_name():
    """In a process without the jobs' code, before any worker has described them anew."""
    seen = {"duplicate": jobmaster.enqueue("reindex", [1]).pk, "refusal": None}
    try:
        jobmaster.enqueue("reindex", [1, 2])
    except InvalidPayload as error:
        seen["refusal"] = str(error)
    seen["alias"] = jobmaster.enqueue("old_echo", metadata={"label": "by alias"}).name
    return seen


def serve_an_agent():
    """One that was online before the upgrade, and has not registered since."""
    requests = call_hub("north", "poll", {"holding": []})["requests"]
    changes = [request for request in requests if request["operation"] == "enqueue"]
    for request in changes:
        call_hub("north", "reply", {"id": request["id"], "code": 409, "reason": "Not today."})
    page = reading.logged_in().get(f"{reading.ADMIN}agent/{Agent.objects.get(name='north').pk}/changes/")
    return {"asked": [request["parameters"] for request in changes], "shows the reply": "Not today." in page.text}


def work(left_waiting):
    """Run a worker until no job is unfinished but those with these labels, and no schedule is behind."""

    def is_done():
        old = [*Job.objects.in_cluster("old"), *Schedule.objects.in_cluster("old")]
        has_fired = all(row.last_run_at for row in reading.rows(Schedule) if row.name.startswith(("in code", "moving")))
        unfinished = [job.metadata.get("label") for job in reading.rows(Job) if not job.is_finished]
        is_archived = Job.objects.in_cluster("reports").count() == 1
        return not old and has_fired and is_archived and set(unfinished) <= set(left_waiting)

    # A worker would watch for a whole lease before it took another for dead. This pass does so at once.
    subprocess.run([*MANAGE, "jobmaster_coordinator", "--once"], check=True)
    worker = subprocess.Popen([*MANAGE, "jobmaster_worker"])
    try:
        # If it never is, the tests say what is wrong.
        with suppress(AssertionError):
            wait_for(lambda: worker.poll() is not None or is_done())
        problems = reading.problems()
        worker.terminate()
        assert worker.wait(PATIENCE) == 0
    finally:
        worker.kill()
    return reading.models() | {"problems": problems}


def enqueue_duplicates(cluster, products):
    return [jobmaster.enqueue("reindex", [product], cluster=cluster).pk for product in products]


def import_schedules(export):
    """Over the schedules that it came from, and then in their absence. Returns the export after each."""

    def import_and_export():
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(export, file)
            file.flush()
            call_command("jobmaster", "schedules", "import", file.name)
        return reading.command("schedules", "export")

    over_existing = import_and_export()
    for entry in export["schedules"]:
        Schedule.objects.in_cluster(entry["cluster"]).get(name=entry["name"]).delete()
    return [over_existing, import_and_export()]
