"""Imported by a process, this takes out the safeguard that LAB_DISABLED names, to show that the audit notices."""

import os

from jobmaster.models import Job
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import recover, settle, start


def _lock_whoever_holds_them(db, claims, fields):
    rows = table(Job, db).filter(pk__in=[claim.job.id for claim in claims]).order_by("pk").select_for_update()
    jobs = {str(job.pk): job for job in rows}
    return [(claim, jobs[claim.job.id]) for claim in claims if claim.job.id in jobs]


def _replace(module, name, replacement):
    assert hasattr(module, name), f"{module.__name__} no longer has {name}"
    setattr(module, name, replacement)


match os.environ["LAB_DISABLED"]:
    case "fencing":
        _replace(settle, "_is_plain_success", lambda claim: False)
        _replace(settle, "lock_current", _lock_whoever_holds_them)
    case "recovery":
        _replace(recover, "recover", lambda cluster: 0)
    case "limits":
        _replace(start, "_closed_gate", lambda *arguments: None)
    case other:
        raise ValueError(f"There is no safeguard {other!r}.")
