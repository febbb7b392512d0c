"""Retrying, cancelling and releasing jobs, by their ids or by filters."""

from argparse import Namespace
from collections import Counter
from functools import partial

from django.core.management import CommandError

import jobmaster
from jobmaster.exceptions import JobMasterError
from jobmaster.management.subcommands import arguments
from jobmaster.management.subcommands.arguments import Commands, command
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.queries import effects, selection
from jobmaster.queries.selection import JobFilter
from jobmaster.store.cluster import clusters, counted_jobs
from jobmaster.store.db import clock
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.paging import values_by_id
from jobmaster.store.db.transactions import BATCH
from jobmaster.store.jobs import operations, recover
from jobmaster.values.ids import new_id

_OPERATIONS = {
    "retry": (operations.RETRY, "Retried", "Revive failed, cancelled or skipped jobs."),
    "cancel": (operations.CANCEL, "Cancelled", "Cancel waiting jobs, and stop running ones."),
    "release": (operations.RELEASE, "Released", "End the claims of a worker that is known to be dead."),
}


def add_to(own: Commands) -> None:
    for name, (_, _, summary) in _OPERATIONS.items():
        parser = command(own, name, partial(_operate, name), f"{summary} Give their ids, or filters.")
        parser.add_argument("ids", nargs="*", metavar="ID")
        arguments.add_job_filters(parser)
        parser.add_argument("--yes", action="store_true", help="With filters: do not ask.")
        if name == "retry":
            parser.add_argument("--from-start", action="store_true", help="Drop their steps and signals first.")


def _operate(name: str, terminal: Terminal, options: Namespace) -> None:
    operation, done, _ = _OPERATIONS[name]
    operation = operations.RESTART if getattr(options, "from_start", False) else operation
    if bool(options.ids) == (arguments.job_filter(options) != JobFilter()):
        raise CommandError("Give either the jobs' ids, or filters such as --status and --name.", returncode=2)
    if not options.ids:
        _by_filter(name, operation, terminal, options)
    refusals = []
    for job_id in options.ids:
        try:
            operation.apply_to(job := jobmaster.get_job(job_id))
            terminal.say(f"{done} {job}: it is {'stopping' if job.cancel_requested else job.status}.")
        except JobMasterError as error:
            refusals.append(str(error))
    if refusals:
        raise CommandError("\n".join(refusals))


def _by_filter(name: str, operation: operations.Operation, terminal: Terminal, options: Namespace) -> None:
    """As in the admin, a yes takes the jobs that were counted, and none that has come to match since."""
    cluster = clusters.get(options.cluster)
    cluster.require_writable()
    selected = selection.select(cluster, arguments.job_filter(options)).filter(operation.applies_to)
    if operation is operations.RELEASE:
        # A live worker's job would run twice at once, so that takes its id.
        selected = selected.filter(pk__in=recover.orphans(cluster, clock.now(cluster.database)).values("pk"))
    count_id, total = counted_jobs.close(new_id(), (pk for page in values_by_id(selected, BATCH) for (pk,) in page))
    if not total:
        terminal.say(f"No job matches. Only {operation.rule}.")
        return
    terminal.confirm(f"{name.capitalize()} {total:,} job(s) in {cluster.name}?", yes=options.yes)
    tally = Counter[str]()
    while batch := counted_jobs.take_next(count_id):
        statuses = dict(among(selected, batch[1]).values_list("pk", "status"))
        tally.update(effects.of(name, cluster, operation.apply_to_batch(cluster, selected, statuses)).values())
    terminal.say(effects.in_words(tally + Counter(changed=total - tally.total())))
