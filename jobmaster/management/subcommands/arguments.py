"""Declaring a subcommand, and reading the values that several of them take."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace, _SubParsersAction
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeAlias

from jobmaster.conf import readers
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.models import Job
from jobmaster.queries.selection import JobFilter
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.values import payload
from jobmaster.values.durations import parse_age, parse_duration
from jobmaster.values.moments import parse_moment
from jobmaster.values.priority import Priority

Commands: TypeAlias = "_SubParsersAction[Any]"
Run = Callable[[Terminal, Namespace], None]

DEFAULT_CLUSTER, EVERY_CLUSTER = "the default cluster", "every cluster"


def group(commands: Commands, name: str, summary: str) -> Commands:
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    return parser.add_subparsers(required=True, metavar="COMMAND")


def command(
    commands: Commands, name: str, run: Run, summary: str, *, json: bool = False, cluster: str | None = DEFAULT_CLUSTER
) -> ArgumentParser:
    """`cluster` says what holds without --cluster; None if it has no such option."""
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    # Django's own options, which people put last.
    for option in ("--settings", "--pythonpath"):
        parser.add_argument(option, default=SUPPRESS, help=SUPPRESS)
    for option in ("--traceback", "--no-color", "--force-color"):
        parser.add_argument(option, action="store_true", default=SUPPRESS, help=SUPPRESS)
    if cluster:
        parser.add_argument("--cluster", type=str.strip, help=f"Default: {cluster}.")
    if json:
        parser.add_argument("--json", action="store_true", help="Print JSON.")
    return parser


def add_job_filters(parser: ArgumentParser) -> None:
    parser.add_argument("--status", type=word, choices=Job.Status.values, metavar="STATUS")
    parser.add_argument("--name", type=str.strip, default="", help="The job's whole name.")
    parser.add_argument("--lane", type=str.strip, default="")
    parser.add_argument("--tag", type=str.strip, default="")
    add_period(parser)


def job_filter(options: Namespace) -> JobFilter:
    given = {name: getattr(options, name) for name in ("name", "lane", "tag", "since", "until")}
    return JobFilter(options.status or "", **given)


def add_period(parser: ArgumentParser) -> None:
    when = "Such as 2h, 08:30, yesterday or 2030-01-31T08:30, in TIME_ZONE."
    parser.add_argument("--since", type=_reader(parse_moment), metavar="WHEN", help=when)
    parser.add_argument("--until", type=_reader(partial(parse_moment, is_end=True)), metavar="WHEN")


def scope(options: Namespace) -> list[ClusterConfig]:
    return [clusters.get(options.cluster)] if options.cluster else list(clusters.every().values())


def _reader(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse hides the cause of a ValueError."""

    def explained(text: str) -> Any:
        try:
            return read(text.strip())
        except (ValueError, RecursionError) as error:
            raise ArgumentTypeError(str(error)) from None

    return explained


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2030-01-31, or 2030-01-31T07:00+01:00") from None


def _json(text: str) -> Any:
    try:
        return payload.loads_input(text)
    except ValueError as error:
        raise ValueError(f"is not JSON: {error}") from None


def _moment_or_duration(text: str) -> datetime | timedelta:
    return _moment(text) if re.match(r"\d{4}-", text) else parse_duration(text)


def word(text: str) -> str:
    return text.strip().lower()


age = _reader(parse_age)
moment = _reader(_moment)
moment_or_duration = _reader(_moment_or_duration)
json_value = _reader(_json)
priority = _reader(Priority.parse)
how_many = _reader(readers.integer(1, 1000))
