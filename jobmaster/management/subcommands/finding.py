"""Errors, limits and logs."""

import logging
from argparse import Namespace

from jobmaster.management.subcommands import arguments
from jobmaster.management.subcommands.arguments import Commands, command
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.queries import errors, limits, logs, wording
from jobmaster.store.cluster import clusters


def add_to(commands: Commands) -> None:
    arguments.add_period(command(commands, "errors", _errors, "List failed jobs by name and cause.", json=True))
    command(commands, "limits", _limits, "List the keys behind which most jobs wait.", json=True)

    parser = command(commands, "logs", _logs, "List a cluster's events, newest first.", json=True)
    parser.add_argument("--jobs", action="store_true", help="List what jobs have logged instead.")
    parser.add_argument("--search", default="", metavar="TEXT", help="Words that a line must have.")
    parser.add_argument("--level", type=arguments.word, choices=logs.LEVELS, help="This level and up.")
    arguments.add_period(parser)
    parser.add_argument("--limit", type=arguments.how_many, default=20, help="Default: 20. At most 1000.")
    parser.add_argument("--cursor", help="Go on where an earlier list ended.")


def _errors(terminal: Terminal, options: Namespace) -> None:
    found = errors.grouped(clusters.get(options.cluster), options.since, options.until, thorough=True, payloads=True)
    if terminal.as_json:
        terminal.json(found)
        return

    def row(group: errors.ErrorGroup) -> list[object]:
        times = wording.relative(group["first_at"]), wording.relative(group["last_at"])
        example = group["example"] and group["example"]["id"]
        return [wording.count(group["count"]), group["name"], *times, example, group["cause"]]

    terminal.table(["failed", "name", "first", "last", "example", "cause"], map(row, found["groups"]), "No job failed.")
    if found["more_groups"]:
        terminal.say(f"{found['more_groups']:,} smaller group(s) are not shown.")
    if found["reached"]:
        terminal.say(f"Older failures are not counted. For them, add --until {found['reached']}")


def _limits(terminal: Terminal, options: Namespace) -> None:
    found = limits.listing(clusters.get(options.cluster), payloads=True)
    if terminal.as_json:
        terminal.json(found)
        return

    def row(limit: limits.LimitSummary) -> list[object]:
        use = f"{limit['used']:,} of {limit['limit']:,}"
        use += f" in {wording.span(limit['period_seconds'])}" if limit["period_seconds"] else ""
        opening = wording.relative(limit["opens_at"]) + " at the latest" * (limit["kind"] != "rate")
        opening = "now" if limit["used"] < limit["limit"] else opening if limit["opens_at"] else ""
        holders = " ".join(holder["id"][-8:] for holder in limit["holders"])
        return [limit["key"], limit["kind"], wording.count(limit["waiting"]), use, opening, holders]

    headings = ["key", "kind", "waiting", "use", "next opening", "held by"]
    terminal.table(headings, map(row, found["limits"]), "No job waits for a limit.")
    if found["keys"]["count"] > len(found["limits"]):
        terminal.say(f"Jobs wait for {wording.count(found['keys'])} keys in all.")


def _logs(terminal: Terminal, options: Namespace) -> None:
    level = logs.LEVELS.get(options.level, logging.NOTSET)
    wanted = logs.LogFilter(options.jobs, level, options.search, options.since, options.until)
    page = logs.listing(clusters.get(options.cluster), wanted, take=options.limit, cursor=options.cursor, patient=True)
    if terminal.as_json:
        terminal.json(page)
        return
    rows = ([wording.local(line["at"]), line["level"], line["job"], line["message"]] for line in page["logs"])
    terminal.table([], rows, "No line matches.")
    terminal.offer_more(page["cursor"])
