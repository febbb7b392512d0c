from argparse import Namespace

from django.core.management import CommandError

from jobmaster.management.subcommands import lanes, schedules
from jobmaster.management.subcommands.arguments import EVERY_CLUSTER, Commands, command, scope
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.monitoring import health
from jobmaster.queries import overview, upkeep, wording
from jobmaster.queries.workers import WorkerSummary


class _ClusterStatus(overview.Overview):
    migration: upkeep.Migration | None


def add_to(commands: Commands) -> None:
    command(
        commands, "status", _status, "Health, counts, lanes, workers and coming runs.", json=True, cluster=EVERY_CLUSTER
    )
    summary = "Say what is wrong. Exits with 0 if all is well, 1 if degraded and 2 if down."
    command(commands, "health", _health, summary, json=True, cluster=EVERY_CLUSTER)


def _health(terminal: Terminal, options: Namespace) -> None:
    found = health.check(options.cluster)
    if terminal.as_json:
        terminal.json(found)
    else:
        terminal.table([], [*found["components"].items()])
        _problems(terminal, found)
    if code := health.STATUSES.index(found["status"]):
        raise CommandError(f"Health is {found['status']}.", returncode=code)


def _problems(terminal: Terminal, found: health.Health) -> None:
    for problem in found["problems"]:
        cluster = f"[{problem['cluster']}] " if problem["cluster"] else ""
        terminal.say(f"- {cluster}{problem['message']}" + (f" Job {problem['job']}." if "job" in problem else ""))


def _status(terminal: Terminal, options: Namespace) -> None:
    found = health.check(options.cluster)
    unreachable = {problem.get("database") for problem in found["problems"]}
    readable = [] if found["status"] == health.DOWN else [c for c in scope(options) if c.database not in unreachable]
    overviews: list[_ClusterStatus] = [
        {**overview.overview(cluster), "migration": upkeep.migration(cluster)} for cluster in readable
    ]
    if terminal.as_json:
        terminal.json({"health": found, "clusters": overviews})
    else:
        terminal.table([], [["Health:", found["status"]]])
        _problems(terminal, found)
        for data in overviews:
            _cluster(terminal, data)
    if found["status"] == health.DOWN:
        raise CommandError("Health is down.", returncode=health.STATUSES.index(health.DOWN))


def _cluster(terminal: Terminal, data: _ClusterStatus) -> None:
    terminal.heading(f"Cluster {data['cluster']} ({data['mode']})")
    terminal.table(list(data["counts"]), [[wording.count(counted) for counted in data["counts"].values()]])
    totals = data["statistics"]["totals"]
    terminal.say(f"In the last hour: {', '.join(f'{count:,} {outcome}' for outcome, count in totals.items())}.")
    if left := data["migration"]:
        rest = f"{left['to_forward']:,} to forward, {left['draining']:,} draining, {left['schedules']:,} schedules"
        terminal.say(f"Migration to {left['to']}: {'done' if left['done'] else rest + ', or more' * left['capped']}.")
        if bound := left["must_finish_here"]:
            terminal.say(f"At least {bound:,} of the jobs are atomic or have atomic steps, and must finish here.")
    if data["mode"] == "archived":
        return
    terminal.say()
    lanes.show(terminal, data["lanes"])
    terminal.say()
    headings = ["process", "status", "role", "running", "max processes", "heartbeat", ""]
    terminal.table(headings, map(_worker, data["workers"]), "No workers.")
    if data["coming"]:
        terminal.say()
        schedules.show(terminal, data["coming"])


def _worker(worker: WorkerSummary) -> list[object]:
    role = ", ".join(["worker"] * worker["runs_jobs"] + ["coordinator"] * worker["coordinates"])
    troubles = ", ".join(dict.fromkeys(trouble["code"].replace("_", " ") for trouble in worker["troubles"]))
    heartbeat = wording.relative(worker["heartbeat_at"])
    return [worker["name"], worker["status"], role, worker["running"], worker["max_processes"], heartbeat, troubles]
