"""What a user can read, as JSON. The released code and today's both run this, so it uses only what is public."""

import io
import json
from contextlib import suppress

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db.models import Model
from django.test import Client
from django.utils.html import escape

import jobmaster
from jobmaster.models import Agent, Cluster, Job, Log, Schedule, Worker

ADMIN = "/admin/jobmaster/"
FIELDS = {
    "Job": """id cluster name args kwargs metadata status lane priority run_after attempts result error progress
        schedule scheduled_for created_at started_at finished_at is_finished""",
    "Failure": "attempt kind error traceback started_at finished_at",
    "Log": "cluster attempt created_at level logger message",
    "Schedule": """id name job_name args kwargs cluster cron every time_zone start_at end_at status misfire max_catch_up
        overlap singleton_key lane timeout priority max_retries retry_delay metadata next_run_at last_run_at""",
    "Cluster": """name mode migrate_to archive_to transient_threshold default_timeout default_max_retries
        max_message_bytes time_zone retention_ttl disabled_priorities""",
    "Worker": "cluster hostname pid lanes heartbeat_at lease_until",
    "Agent": "name status last_heard_at",
}
PAYLOADS = ("args", "kwargs", "metadata", "result")
# These follow the clock of the moment, whatever is stored.
FLEETING = ("now", "oldest_wait_seconds", "series")


def _typed(value):
    """Text that tells 1 from 1.0, and one zone from another. Keys are sorted, since their order is not promised."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_typed(value[key])}" for key in sorted(value)) + "}"
    return f"[{', '.join(map(_typed, value))}]" if isinstance(value, list) else repr(value)


def fields(row):
    def read(name):
        value = getattr(row, name)
        if name in PAYLOADS:
            return _typed(value)
        return value.pk if isinstance(value, Model) else value

    return {name: read(name) for name in FIELDS[type(row).__name__].split()}


def command(*arguments):
    output = io.StringIO()
    # `health` ends in an error unless all is well.
    with suppress(*[CommandError] * (arguments[0] == "health")):
        call_command("jobmaster", *map(str, arguments), stdout=output)
    return json.loads(output.getvalue(), object_hook=_steady)


def _steady(mapping):
    """Without what follows the clock, and with lists of jobs by id, since their order is not promised either."""
    if isinstance(mapping.get("jobs"), list):
        mapping["jobs"] = {job["id"]: job for job in mapping["jobs"]} or []
    return {key: value for key, value in mapping.items() if key not in FLEETING}


def cluster_names():
    return sorted(Cluster.objects.values_list("name", flat=True))


def rows(model):
    return [row for cluster in cluster_names() for row in model.objects.in_cluster(cluster).order_by("pk")]


def jobs():
    """A list, because a job in the middle of a move is in two clusters."""
    return [
        # A failure handler inherits the label of the job that failed.
        {"label": job.name if job.name == "alert" else job.metadata.get("label", job.name)}
        | fields(job)
        | {"failures": [*map(fields, job.failures.all())], "logs": [*map(fields, job.logs.all())]}
        for job in rows(Job)
    ]


def models():
    databases = list(settings.DATABASES)
    return {
        "jobs": jobs(),
        "found in": {str(job.pk): jobmaster.get_job(job.pk).cluster for job in rows(Job)},
        "schedules": [fields(row) for row in rows(Schedule)],
        "clusters": [fields(row) for row in Cluster.objects.order_by("name")],
        "events": [fields(row) for db in databases for row in Log.objects.using(db).filter(job=None).order_by("pk")],
        "workers": [fields(row) for db in databases for row in Worker.objects.using(db).order_by("pk")],
        "agents": [fields(row) for row in Agent.objects.order_by("name")],
    }


def problems():
    return sorted({f"{one['cluster']}: {one['code']}" for one in command("health", "--json")["problems"]})


def commands():
    read = {"status": command("status", "--json")["clusters"], "schedules export": command("schedules", "export")}
    read["health"] = dict.fromkeys(problems(), True)
    for cluster in cluster_names():
        for subject in ("lanes", "schedules"):
            read[f"{subject} list {cluster}"] = command(subject, "list", "--json", "--cluster", cluster)
        for status in Job.Status.values:
            listed = command("jobs", "list", "--json", "--cluster", cluster, "--status", status, "--limit", 1000)
            read[f"jobs list {cluster} {status}"] = sorted(listed["jobs"])
    return read | {f"jobs show {job.pk}": command("jobs", "show", job.pk, "--json") for job in rows(Job)}


def statistics():
    """The metrics that count what has ended."""
    token = settings.JOBMASTER["MONITORING_TOKEN"]
    text = Client().get("/jobmaster/metrics", headers={"Authorization": f"Bearer {token}"}).text
    counted = ("jobmaster_jobs_total", "jobmaster_job_duration_seconds", "jobmaster_job_wait_seconds")
    return dict(line.rsplit(" ", 1) for line in text.splitlines() if line.startswith(counted))


def logged_in():
    client = Client()
    client.force_login(User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)[0])
    return client


def agent_pages(agent):
    """Each with words that it can only have from a stored answer."""
    job, schedule = Job.objects.get(metadata__label="talkative"), Schedule.objects.get(name="with every field")
    pages = {
        "change/": "exports",
        "jobs/": "summarise",
        f"jobs/{job.pk}/": "Grüße, 世界",
        "schedules/": schedule.name,
        f"schedules/{schedule.pk}/": "Asia/Kolkata",
        "workers/": f":{Worker.objects.get(cluster='default').pid}",
        "changes/": f"Retry job {job.pk}",
    }
    return {f"agent/{agent.pk}/{path}": words for path, words in pages.items()}


def pages():
    """The status of each page of the admin, and whether it has the words that it should."""
    wanted = {"cluster/": "reports", "agent/": "south", "job/add/": "reindex"}
    wanted |= agent_pages(Agent.objects.get(name="north"))
    for cluster in cluster_names():
        wanted |= {f"{path}?cluster={cluster}": cluster for path in ("", "job/", "schedule/", "worker/", "log/")}
        wanted[f"cluster/{cluster}/change/"] = cluster
    wanted |= {f"job/{job.pk}/change/": job.name for job in rows(Job)}
    wanted |= {f"schedule/{schedule.pk}/change/": schedule.name for schedule in rows(Schedule)}
    client = logged_in()
    opened = {path: client.get(ADMIN + path) for path in wanted}
    return {path: [page.status_code, escape(wanted[path]) in page.text] for path, page in opened.items()}


def everything():
    return {"models": models(), "commands": commands(), "statistics": statistics(), "pages": pages()}
