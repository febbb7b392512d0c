from argparse import Namespace
from functools import partial

from jobmaster.management.subcommands.arguments import Commands, command, group
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.queries import lanes, wording
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.lanes import set_paused
from jobmaster.store.db import clock


def add_to(commands: Commands) -> None:
    own = group(commands, "lanes", "List, pause and resume lanes.")
    command(own, "list", _list, "Each lane's due jobs and oldest wait.", json=True)
    for name, summary in (("pause", "Let workers claim nothing more from a lane."), ("resume", "Undo a pause.")):
        command(own, name, partial(_set, paused=name == "pause"), summary).add_argument("lane", type=str.strip)


def _listing(options: Namespace) -> list[lanes.LaneSummary]:
    cluster = clusters.get(options.cluster)
    return lanes.listing(cluster, clock.now(cluster.database))


def _list(terminal: Terminal, options: Namespace) -> None:
    if terminal.as_json:
        terminal.json({"lanes": _listing(options)})
    else:
        show(terminal, _listing(options))


def show(terminal: Terminal, listing: list[lanes.LaneSummary]) -> None:
    rows = (
        [
            lane["name"],
            "paused" if lane["paused"] else "open",
            wording.count(lane["due"]),
            wording.span(lane["oldest_wait_seconds"]) if lane["due"]["count"] else "-",
            f"{lane['running']} of {lane['capacity']}",
        ]
        for lane in listing
    )
    terminal.table(["lane", "status", "due", "oldest wait", "running"], rows)


def _set(terminal: Terminal, options: Namespace, *, paused: bool) -> None:
    known = [lane["name"] for lane in _listing(options)]
    set_paused(clusters.get(options.cluster), options.lane, paused)
    terminal.say(f"{'Paused' if paused else 'Resumed'} the lane {options.lane}.")
    if options.lane not in known:
        terminal.say(f"It has no jobs just now. If that is a slip, the lanes in use are: {', '.join(known)}.")
