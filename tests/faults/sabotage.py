"""Imported by a process, this takes out the safeguard that LAB_DISABLED names, to show that the audit notices."""

import os
from types import SimpleNamespace

from jobmaster.models import Job
from jobmaster.store.db.dialects import postgresql_atomic, postgresql_attempts, postgresql_sessions
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import recover, settle, start, uniqueness
from jobmaster.store.limits import checking
from jobmaster.store.steps import signals
from jobmaster.values.attempts import Ending
from jobmaster.worker.database import refusals
from jobmaster.worker.pool import blame, shared_handle
from jobmaster.worker.runner.kill_timer import KillTimer
from jobmaster.worker.runner.shared import channel
from jobmaster.worker.runner.steps import calls, sources


def _lock_whoever_holds_them(db, claims, fields):
    rows = table(Job, db).filter(pk__in=[claim.job.id for claim in claims]).order_by("pk").select_for_update()
    jobs = {str(job.pk): job for job in rows}
    return [(claim, jobs[claim.job.id]) for claim in claims if claim.job.id in jobs]


def _blame_all(claims, stops, culprits, exit_code, now):
    for claim in claims:
        claim.end(Ending.CRASHED, now, "Its process died.")


def _replace(module, name, replacement):
    assert hasattr(module, name), f"{module.__name__} no longer has {name}"
    setattr(module, name, replacement)


def _remove_the_fence_from_the_statements():
    for name, fence, by_id_alone in [
        ("_START", postgresql_attempts._HAS_ITS_TOKEN, "true"),
        ("_NEWS", postgresql_attempts._IS_OWN, "job.id = given.id"),
        ("_SUCCEED", postgresql_attempts._IS_OWN, "job.id = given.id"),
        ("_SUCCEED_UNTOUCHED", postgresql_attempts._IS_OWN, "job.id = given.id"),
    ]:
        statement = getattr(postgresql_attempts, name)
        assert fence in statement
        _replace(postgresql_attempts, name, statement.replace(fence, by_id_alone))


def _forget_how_to_resume():
    step, after = calls.step, sources.Items.after
    _replace(calls, "step", lambda journal, name, call: step(journal, name, lambda value=call(): value))  # noqa: B008
    _replace(sources.Items, "after", lambda items, cursor: after(items, cursor and cursor + 1))
    _replace(signals, "_let_it_hear", lambda *arguments: None)


match os.environ["LAB_DISABLED"]:
    case "the statements' fence":
        _remove_the_fence_from_the_statements()
    case "fencing":
        _remove_the_fence_from_the_statements()
        _replace(settle, "lock_current", _lock_whoever_holds_them)
    case "the runner's fence":
        assert "AND claim = %s" in postgresql_atomic._SUCCEED
        postgresql_atomic._SUCCEED = postgresql_atomic._SUCCEED.replace("AND claim = %s", "AND %s::uuid IS NOT NULL")
    case "resuming":
        _forget_how_to_resume()
    case "recovery":
        _replace(recover, "recover", lambda cluster: 0)
    case "limits":
        _replace(checking, "_is_full", lambda *arguments: False)
    case "cancelling":
        _replace(postgresql_sessions, "start_cancelling", lambda raw: None)
        _replace(postgresql_sessions, "end_statements", lambda *arguments: None)
        _replace(postgresql_sessions, "_NOTICE_A_DEAD_CLIENT", "SELECT 1")
    case "telling neighbours apart":
        _replace(shared_handle, "blame_for_death", _blame_all)
        _replace(channel, "current_attempt", lambda: SimpleNamespace(number=1))
    case "killing in time":
        _replace(KillTimer, "set", lambda timer, seconds: None)
        _replace(shared_handle, "Stop", lambda ending, error, kill_at: blame.Stop(ending, error, kill_at + 3))
    case "mending":
        _replace(refusals, "isolate", lambda claims, write: ([write(claims)], []))
    case "pins":
        _replace(uniqueness, "find_pinned", lambda db, locked: set())
    case "the end of absorbing":
        _replace(start, "_leave_to_its_callers", lambda cluster, job: None)
    case other:
        raise ValueError(f"There is no safeguard {other!r}.")
