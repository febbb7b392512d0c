"""Bringing the stored secret arguments under the current key: those under a fallback, and those in plain text."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, Literal
from uuid import UUID

from django.db.models import Q, TextField
from django.db.models.functions import Cast

from jobmaster.exceptions import CannotDecrypt, InvalidPayload
from jobmaster.models import Failure, Job, Log, Schedule
from jobmaster.store.cluster import catalog, clusters
from jobmaster.store.db.paging import batches, by_id, ids_after
from jobmaster.store.db.transactions import BATCH, atomic, skipping_locked, table
from jobmaster.store.upkeep import secrets_in_steps
from jobmaster.values import cipher, payload, redaction, secret_args
from jobmaster.values.payload import Encrypted
from jobmaster.values.spec import JobSpec

# "busy" is locked or being moved. A job that has succeeded never needs its key again, so it is never "unreadable".
Verdict = Literal["current", "outdated", "reencrypted", "busy", "unreadable"]
_Specs = Callable[[str], JobSpec]
_LOOKED_AT_TOGETHER = 5000
_FIELDS = {Schedule: ("name", "job_name"), Job: ("name", "status", "envelope")}


def reencrypt(*, dry_run: bool = False) -> dict[str, Counter[Verdict]]:
    """In every database, archives too. Schedules go first, since they hand their tokens on to new jobs."""
    specs = cache(catalog.find_or_assume)
    counts: dict[str, Counter[Verdict]] = {"schedules": Counter(), "jobs": Counter()}
    for model, counter in zip(_FIELDS, counts.values(), strict=True):
        for db in clusters.databases():
            for ids, with_steps in _with_secrets(model, db, specs):
                counter.update(_reencrypt(model, db, ids, with_steps, specs, dry_run))
    return counts


def _with_secrets(model: Any, db: str, specs: _Specs) -> Iterator[tuple[list[UUID], set[UUID]]]:
    """With each batch, the jobs that have a secret in a step."""
    name, after = "name" if model is Job else "job_name", None
    while page := ids_after(table(model, db), after, _LOOKED_AT_TOGETHER):
        rows, after = table(model, db).filter(pk__range=(page[0], page[-1])), page[-1]
        secret = [one for one in rows.values_list(name, flat=True).distinct() if specs(one).secret_args]
        rows = rows.alias(args_text=Cast("args", TextField()), kwargs_text=Cast("kwargs", TextField()))
        is_tagged = Q(args_text__contains=payload.ENCRYPTED) | Q(kwargs_text__contains=payload.ENCRYPTED)
        if model is Job:
            is_tagged |= Q(envelope__regex=r"^[0-9a-f]{16}\.")
        with_steps = secrets_in_steps.jobs_with_any(db, page[0], page[-1]) if model is Job else set()
        found = rows.filter(is_tagged | Q(**{f"{name}__in": secret})).values_list("pk", flat=True)
        yield from ((ids, with_steps) for ids in batches(with_steps.union(found), 100))


def _reencrypt(
    model: Any, db: str, ids: list[UUID], with_steps: set[UUID], specs: _Specs, dry_run: bool
) -> Iterator[Verdict]:
    rows = table(model, db).only("args", "kwargs", "move_id", *_FIELDS[model])
    for row in rows.filter(pk__in=ids):
        try:
            in_steps = sum(1 for _ in secrets_in_steps.changes(db, row.pk)) if row.pk in with_steps else 0
            is_outdated = _changes(row, specs) or in_steps
        except CannotDecrypt:
            if model is Schedule or row.status != Job.Status.SUCCEEDED:
                yield "unreadable"
            continue
        if is_outdated and not dry_run:
            yield _write(db, rows.filter(pk=row.pk), specs, has_steps=row.pk in with_steps)
        elif is_outdated or row.pk in with_steps or secret_args.encrypted_in([row.args, row.kwargs]):
            yield "outdated" if is_outdated else "current"


def _changes(row: Job | Schedule, specs: _Specs) -> dict[str, Any]:
    if not isinstance(row.args, list) or not isinstance(row.kwargs, dict):
        return {}
    spec, schedule = (specs(row.name), None) if isinstance(row, Job) else (specs(row.job_name), row.name)
    args, kwargs = secret_args.reencrypted(spec, row.args, row.kwargs, schedule=schedule)
    envelope = _envelope_changes(row) if isinstance(row, Job) else {}
    if (args, kwargs) == (row.args, row.kwargs) and not envelope:
        return {}
    changes: dict[str, Any] = {"args": args, "kwargs": kwargs} | envelope
    if isinstance(row, Job):
        # Workers that left it alone for want of its key must try it again.
        with suppress(InvalidPayload):
            changes |= {"call_form": secret_args.call_form(spec, args, kwargs), "unfit": False}
    return changes


def _envelope_changes(job: Job) -> dict[str, str]:
    """An envelope that holds a secret is encrypted whole."""
    token = job.envelope or ""
    is_outdated = cipher.TOKEN.fullmatch(token) and cipher.key_id_of(token) != cipher.current_key_id()
    return {"envelope": cipher.encrypt(cipher.decrypt(token))} if is_outdated else {}


def _write(db: str, selected: Any, specs: _Specs, *, has_steps: bool) -> Verdict:
    with atomic(db):
        row = skipping_locked(selected).first()
        if not row or row.move_id:
            return "busy"
        secrets: set[str] = set()
        if changes := _changes(row, specs):
            selected.update(**changes)
            pairs = zip([*row.args, *row.kwargs.values()], [*changes["args"], *changes["kwargs"].values()], strict=True)
            plain = [old for old, new in pairs if isinstance(new, Encrypted) and not isinstance(old, Encrypted)]
            if plain and isinstance(row, Job):
                _scrub_history(db, row.pk, secrets := set(redaction.everything_in(plain)))
        for part, value in secrets_in_steps.changes(db, row.pk, secrets) if has_steps or secrets else ():
            part.update(value=value)
    return "reencrypted"


def _scrub_history(db: str, job_id: UUID, secrets: set[str]) -> None:
    """It was written when these were not known for secrets."""
    parts: list[tuple[Any, tuple[str, ...]]] = [
        (table(Job, db).filter(pk=job_id), ("error", "result", "progress")),
        (table(Failure, db).filter(job_id=job_id), ("error", "traceback")),
        (table(Log, db).filter(job_id=job_id), ("message",)),
    ]
    for rows, names in parts:
        for page in by_id(rows, BATCH):
            for row in rows.filter(pk__in=page).values("pk", *names):
                clean = {name: redaction.scrubbed(row[name], secrets) for name in names}
                if "progress" in names:
                    clean["progress"] = redaction.scrubbed_progress(row["progress"], secrets)
                if changed := {name: value for name, value in clean.items() if value != row[name]}:
                    rows.filter(pk=row["pk"]).update(**changed)
