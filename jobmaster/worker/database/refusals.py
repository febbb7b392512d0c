"""Writes that the database will never take: finding the job at fault, and storing as much of its outcome as can be.

Nothing is dropped on an error's word alone. A smaller write must be seen to work, in a transaction that is rolled back,
and the whole one to fail again after that. So not even an outage with a strange error is taken for a refusal.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from django.db import connections, transaction

from jobmaster.process.database_errors import first_line, is_outage, kind_of
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import atomic
from jobmaster.store.jobs.settle import Settlement, settle
from jobmaster.telemetry.failures import tell_failure
from jobmaster.values import bounds
from jobmaster.values.attempts import Claim, Ending, LogLine, Outcome
from jobmaster.values.text import storable

T = TypeVar("T")
# How long health tells of a refusal.
SHOWN_FOR = 300.0
# Of one job's log. What is still in doubt after this many tries is dropped.
_MOST_TRIES = 24
_REFUSED_LINE = "The database refused this line."
_PARTS = {
    "result": "its result",
    "error": "its error",
    "traceback": "its traceback",
    "delay": "the delay that it asked for",
    "progress": "its progress",
    "logs": "its log",
}


class Mended(NamedTuple):
    # None if no form of the outcome could be stored.
    settlement: Settlement | None
    # The kind of error that the whole outcome met, if it still did.
    refusal: str = ""


def refusal_of(write: Callable[[], object]) -> Exception | None:
    """Do the write. An outage is raised."""
    try:
        write()
    except Exception as error:
        if is_outage(error):
            raise
        return error
    return None


def isolate(claims: list[Claim], write: Callable[[list[Claim]], T]) -> tuple[list[T], list[Claim]]:
    """Write them all or, if that is refused, each half. Returns the answers, and the claims that are refused alone."""
    answers: list[T] = []
    if not refusal_of(lambda: answers.append(write(claims))):
        return answers, []
    if len(claims) == 1:
        return [], claims
    first, second = isolate(claims[: len(claims) // 2], write), isolate(claims[len(claims) // 2 :], write)
    return first[0] + second[0], first[1] + second[1]


def would_settle(cluster: ClusterConfig, claim: Claim) -> bool:
    def rehearse() -> None:
        with atomic(cluster.database):
            settle(cluster, [claim])
            # Those that are deferred until the commit.
            connections[cluster.database].check_constraints(table_names=[])
            transaction.set_rollback(True, using=cluster.database)

    return not refusal_of(rehearse)


def mend(cluster: ClusterConfig, claim: Claim) -> Mended:
    """Store an outcome that was refused, less what has to go. The job is not run again for it."""
    accepts = partial(would_settle, cluster)
    kept, changes = _most_of(claim, accepts)
    answers: list[Settlement] = []
    if not (error := refusal_of(lambda: answers.append(settle(cluster, [claim])))):
        return Mended(answers[0])
    if kept:
        what = "; ".join(changes) or "it is stored without details"
        notes = (f"The database refused this outcome{cause}, so {what}." for cause in (f" ({first_line(error)})", ""))
        noted = (replace(kept, error=storable(f"{kept.error} {note}".strip(), bounds.ERROR_LENGTH)) for note in notes)
        final = next(filter(accepts, noted), kept)
        if not refusal_of(lambda: answers.append(settle(cluster, [final]))):
            if final.ending != claim.ending and final in answers[0].stored:
                tell_failure(claim.job, Outcome(final.ending, error=final.error), is_final=True)
            # If its row has been locked meanwhile, it is the whole outcome that waits.
            answers[0].locked = [claim for _ in answers[0].locked]
            return Mended(answers[0], kind_of(error))
    return Mended(None, kind_of(error))


def _most_of(claim: Claim, accepts: Callable[[Claim], bool]) -> tuple[Claim | None, list[str]]:
    """Start from the bare ending and put back each part that is accepted. Also says what had to change."""
    bare = replace(claim, result=None, error="", traceback="", delay=None, progress=None, logs=[])
    endings = (
        replace(bare, ending=ending, skips_failure_row=skips)
        for ending in (claim.ending, Ending.FATAL)
        for skips in (False, True)
    )
    if not (kept := next(filter(accepts, endings), None)):
        return None, []
    changes = []
    if kept.ending != claim.ending:
        changes.append(f"the job is marked as failed, though its attempt ended as '{claim.ending}'")
    if kept.skips_failure_row:
        changes.append("the attempt is missing from its failures")
    for field, label in _PARTS.items():
        if (whole := getattr(claim, field)) != getattr(kept, field):
            fits = partial(_fits, accepts, kept, field)
            versions = (version for version in _versions(field, whole, fits) if fits(version[0]))
            value, change = next(versions, (getattr(kept, field), "{} was dropped"))
            kept = replace(kept, **{field: value})
            changes += [change.format(label)] if change else []
    return kept, changes


def _fits(accepts: Callable[[Claim], bool], claim: Claim, field: str, value: Any) -> bool:
    return accepts(replace(claim, **{field: value}))


def _versions(field: str, whole: Any, fits: Callable[[Any], bool]) -> Iterator[tuple[Any, str]]:
    """A part of an outcome, from the whole of it down, each with what was done to it."""
    yield whole, ""
    if field in ("error", "traceback"):
        yield _escape(whole, bounds.ERROR_LENGTH if field == "error" else bounds.TRACEBACK_LENGTH), "{} is in ASCII"
    elif field == "logs":
        lines = [_plain(line) for line in whole]
        yield lines, "{} is in ASCII, with standard levels"
        yield _sift(lines, fits), "some lines of {} were dropped"


def _escape(text: str, length: int) -> str:
    return storable(text.encode("ascii", "backslashreplace").decode(), length)


def _plain(line: LogLine) -> LogLine:
    logger, message = _escape(line.logger, bounds.SHORT_NAME_LENGTH), _escape(line.message, bounds.LOG_LINE_LENGTH)
    return line._replace(level=min(max(line.level, 0), logging.CRITICAL), logger=logger, message=message)


def _sift(lines: list[LogLine], accepts: Callable[[list[LogLine]], bool]) -> list[LogLine]:
    """A refused line leaves a stand-in, because the store tells by their number which lines it has already."""
    kept: list[LogLine] = []
    in_doubt, tries = [lines], 0
    while in_doubt:
        some, tries = in_doubt.pop(), tries + 1
        if tries <= _MOST_TRIES and accepts(kept + some):
            kept += some
        elif tries < _MOST_TRIES and len(some) > 1:
            in_doubt += [some[len(some) // 2 :], some[: len(some) // 2]]
        else:
            kept += [line._replace(level=logging.WARNING, logger="jobmaster", message=_REFUSED_LINE) for line in some]
    return kept
