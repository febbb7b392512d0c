from argparse import Namespace

from django.core.management import CommandError

from jobmaster.management.subcommands import lanes, schedules
from jobmaster.management.subcommands.arguments import EVERY_CLUSTER, Commands, command, scope
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.monitoring import health
from jobmaster.queries import overview, upkeep, wording
from jobmaster.queries.reading import Data


def add_to(commands: Commands) -> None:
    command(
        commands, "status", _status, "Health, counts, lanes, workers and coming runs.", json=True, cluster=EVERY_CLUSTER
    )
    summary = "Say what is wrong. Exits with 0 if all is well, 1 if degraded and 2 if down."
    command(commands, "health", _health, summary, json=True, cluster=EVERY_CLUSTER)


def _health(terminal: Terminal, options: Namespace) -> None:
    report = health.check(options.cluster)
    if terminal.as_json:
        terminal.json(report)
    else:
        terminal.table([], [*report["components"].items()])
        _problems(terminal, report)
    if code := health.STATUSES.index(report["status"]):
        raise CommandError(f"Health is {report['status']}.", returncode=code)


def _problems(terminal: Terminal, report: Data) -> None:
    for problem in report["problems"]:
        cluster = f"[{problem['cluster']}] " if problem["cluster"] else ""
        terminal.say(f"- {cluster}{problem['message']}" + (f" Job {problem['job']}." if "job" in problem else ""))


def _status(terminal: Terminal, options: Namespace) -> None:
    report = health.check(options.cluster)
    unreachable = {problem.get("database") for problem in report["problems"]}
    readable = [] if report["status"] == health.DOWN else [c for c in scope(options) if c.database not in unreachable]
    overviews = [overview.overview(cluster) | {"migration": upkeep.migration(cluster)} for cluster in readable]
    if terminal.as_json:
        terminal.json({"health": report, "clusters": overviews})
    else:
        terminal.table([], [["Health:", report["status"]]])
        _problems(terminal, report)
        for data in overviews:
            _cluster(terminal, data)
    if report["status"] == health.DOWN:
        raise CommandError("Health is down.", returncode=health.STATUSES.index(health.DOWN))


def _cluster(terminal: Terminal, data: Data) -> None:
    terminal.heading(f"Cluster {data['cluster']} ({data['mode']})")
    terminal.table(list(data["counts"]), [[wording.count(counted) for counted in data["counts"].values()]])
    totals = data["statistics"]["totals"]
    terminal.say(f"In the last hour: {', '.join(f'{count:,} {outcome}' for outcome, count in totals.items())}.")
    if left := data["migration"]:
        rest = f"{left['to_forward']:,} to forward, {left['draining']:,} draining, {left['schedules']:,} schedules"
        terminal.say(f"Migration to {left['to']}: {'done' if left['done'] else rest + ', or more' * left['capped']}.")
    if data["mode"] == "archived":
        return
    terminal.say()
    lanes.show(terminal, data["lanes"])
    terminal.say()
    terminal.table(["process", "status", "role", "running", "heartbeat"], map(_worker, data["workers"]), "No workers.")
    if data["coming"]:
        terminal.say()
        schedules.show(terminal, data["coming"])


def _worker(worker: Data) -> list[object]:
    role = ", ".join(["worker"] * worker["runs_jobs"] + ["coordinator"] * worker["coordinates"])
    return [worker["name"], worker["status"], role, worker["running"], wording.relative(worker["heartbeat_at"])]
