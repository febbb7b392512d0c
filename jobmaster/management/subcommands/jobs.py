import json
from argparse import Namespace
from dataclasses import replace
from datetime import datetime

from django.core.management import CommandError
from django.utils import timezone
from django.utils.text import Truncator

import jobmaster
from jobmaster.management.subcommands import arguments, job_operating
from jobmaster.management.subcommands.arguments import Commands, command, group
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.queries import job_detail, job_list, jobs, steps, wording
from jobmaster.store.cluster import clusters
from jobmaster.values.spec import literal


def add_to(commands: Commands) -> None:
    own = group(commands, "jobs", "List, show, enqueue, signal, retry, cancel and release jobs.")

    parser = command(own, "list", _list, "List jobs.", json=True)
    arguments.add_job_filters(parser)
    parser.add_argument(
        "--search", default="", metavar="TEXT", help="An id, a tag, a part of a name, an argument or words of an error."
    )
    parser.add_argument("--limit", type=arguments.how_many, default=20, help="Default: 20. At most 1000.")
    parser.add_argument("--cursor", help="Go on where an earlier list ended.")

    command(own, "show", _show, "Show a job, with its steps, failures and logs.", json=True, cluster=None).add_argument(
        "id"
    )

    parser = command(own, "enqueue", _enqueue, "Enqueue a job, and print its id.", json=True, cluster="the job's own")
    parser.add_argument("name")
    # BaseCommand keeps the name "args" for itself.
    parser.add_argument(
        "--args", dest="positional", type=arguments.json_value, default=[], metavar="JSON", help="A list."
    )
    parser.add_argument("--kwargs", type=arguments.json_value, default={}, metavar="JSON", help="An object.")
    parser.add_argument("--run-after", type=arguments.moment_or_duration, metavar="WHEN", help="A duration or a time.")
    parser.add_argument("--lane")
    parser.add_argument("--priority", type=arguments.priority)
    parser.add_argument(
        "--expires", type=arguments.moment_or_duration, metavar="WHEN", help="Skip it if it has not started by then."
    )
    parser.add_argument("--tag", action="append", default=[], help="May be given several times.")
    parser.add_argument("--idempotency-key", metavar="KEY", help="If a job has this key, print its id instead.")

    parser = command(own, "signal", _signal, "Send a job a signal, for its context.receive().", cluster=None)
    parser.add_argument("id")
    parser.add_argument("name")
    parser.add_argument("--value", type=arguments.json_value, metavar="JSON", help="Default: null.")

    job_operating.add_to(own)


def _list(terminal: Terminal, options: Namespace) -> None:
    wanted = replace(arguments.job_filter(options), search=options.search, payloads=True)
    cluster = clusters.get(options.cluster)
    listing = job_list.listing(cluster, wanted, take=options.limit, cursor=options.cursor, patient=True)
    if terminal.as_json:
        terminal.json(listing)
        return
    _table(terminal, listing["jobs"])
    terminal.offer_more(listing["cursor"])


def _table(terminal: Terminal, summaries: list[jobs.JobSummary]) -> None:
    def row(job: jobs.JobSummary) -> list[object]:
        when = wording.relative(job["finished_at"]) or f"due {wording.relative(job['run_after'])}"
        note = f"waits for {job['waits_for']}" if job["waits_for"] else Truncator(job["error"] or "").chars(50)
        call = Truncator(job.get("call", "")).chars(40)
        return [job["id"], job["name"], job["status"], job["lane"], job["attempts"], when, call, note]

    terminal.table(
        ["id", "name", "status", "lane", "attempts", "when", "arguments", ""], map(row, summaries), "No job matches."
    )


def _show(terminal: Terminal, options: Namespace) -> None:
    job = job_detail.detail(jobmaster.get_job(options.id), payloads=True)
    if terminal.as_json:
        terminal.json(job)
        return
    facts: dict[str, object] = {
        key: job[key] for key in ("id", "name", "status", "waits_for", "error", "cluster", "lane", "priority")
    }
    facts |= {"lane": f"{job['lane']} (paused)"} if job["waits_for_paused_lane"] else {}
    facts |= {"tags": ", ".join(job["tags"])}
    facts |= {"attempts": job["attempts"], "retries_used": f"{job['retries_used']} of {job['max_retries']}"}
    facts |= {"timeout": wording.timeout(job["timeout_seconds"]), "stop_grace": wording.span(job["stop_grace_seconds"])}
    facts |= {"schedule": job["schedule"] and job["schedule"]["name"], "worker": job["worker"]}
    facts |= {
        key: wording.local(job[key]) for key in ("created_at", "run_after", "expires_at", "started_at", "finished_at")
    }
    values = {key: job[key] for key in ("args", "kwargs", "metadata", "progress", "result")}
    facts |= {
        key: json.dumps(value, ensure_ascii=False) for key, value in values.items() if value not in (None, [], {})
    }
    terminal.table([], ([key.replace("_", " "), value] for key, value in facts.items() if value not in (None, "")))
    _steps(terminal, job)
    for related, heading in (
        (job["holders"], "Running with its key"),
        (job["dependencies"], "Dependencies"),
        (job["joined"], "Joined jobs"),
        (job["dependants"], "Dependants"),
    ):
        if related["jobs"]:
            terminal.heading(heading + " (there are more)" * related["more"])
            _table(terminal, related["jobs"])
    for parent in job["failed_parents"]:
        terminal.heading(f"It depends on {parent['name']} {parent['id']}, which has failed")
        terminal.block(parent["error"] or "")
    for failure in job["failures"]:
        terminal.heading(
            f"Attempt {failure['attempt']}, {wording.local(failure['finished_at'])}: {failure['description']}"
        )
        terminal.block(failure["traceback"] or failure["error"] or "")
    if job["logs"]:
        terminal.heading("Logs")
        for line in job["logs"]:
            terminal.block(f"{wording.local(line['at'])} {line['level'].upper()} {line['message']}")


def _steps(terminal: Terminal, job: job_detail.JobDetail) -> None:
    def shown(value: object) -> str:
        return "" if value is None else Truncator(json.dumps(value, ensure_ascii=False)).chars(100)

    rows = []
    for step in job["steps"]:
        until = f" until {wording.local(step['due_at'])}" if step["due_at"] and not step["finished_at"] else ""
        rows.append(
            [
                wording.local(step["finished_at"] or step["started_at"]),
                steps.in_words(step) + until,
                shown(step["result"]),
            ]
        )
    rows += [
        [wording.local(one["sent_at"]), f"Was sent the signal “{one['name']}”", shown(one["value"])]
        for one in job["signals"]
    ]
    if rows:
        terminal.heading("Steps" + " (there are earlier ones)" * job["more_steps"])
        terminal.table([], rows)


def _signal(terminal: Terminal, options: Namespace) -> None:
    job = jobmaster.get_job(options.id)
    name, awaited = options.name.strip(), steps.awaited_signal(job)
    if not job.signal(name, options.value):
        why = f"it is {job.status}" if job.is_finished else "it has had one of that name, or its wait has timed out"
        raise CommandError(f"The signal did not count for {job}: {why}.")
    instead = f" It waits for {awaited!r} now." if awaited else ""
    effect = "It goes on." if awaited == name else f"It is kept until the job asks for it.{instead}"
    terminal.say(f"Sent {name!r} to {job}. {effect}")


def _enqueue(terminal: Terminal, options: Namespace) -> None:
    chosen = {"cluster": options.cluster, "lane": options.lane, "priority": options.priority}
    chosen |= {"tags": literal(options.tag), "idempotency_key": literal(options.idempotency_key)}
    for name in ("run_after", "expires"):
        when = getattr(options, name)
        chosen[name] = timezone.make_aware(when) if isinstance(when, datetime) and timezone.is_naive(when) else when
    job = jobmaster.enqueue(options.name, options.positional, options.kwargs, **chosen)
    if terminal.as_json:
        terminal.json(jobs.summary(jobmaster.get_job(job.pk)))
    else:
        terminal.say(str(job.pk))
