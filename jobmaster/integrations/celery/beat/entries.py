"""The entries of `beat_schedule`, as schedules in code. `add_periodic_task` writes there too."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from celery.schedules import crontab

from jobmaster.api import registry
from jobmaster.api.schedule_decorator import checked
from jobmaster.exceptions import InvalidSchedule, JobMasterError
from jobmaster.integrations.celery.beat import calls, timings
from jobmaster.integrations.celery.beat.timings import Fields
from jobmaster.values.text import one_line

logger = logging.getLogger("jobmaster")

CLEANUP = "celery.backend_cleanup"
_KEYS = {"task", "schedule", "args", "kwargs", "options", "relative"}
# django-celery-beat lets an entry have the fields of its rows.
_OF_NO_EFFECT = {"name", "description", "last_run_at", "total_run_count"}

# A sentence for each entry that will not run.
problems: list[str] = []
_declared: dict[str, Fields] = {}


def declare(apps: list[Any]) -> None:
    """Call it when the apps' tasks are registered."""
    declared: dict[str, Fields] = {}
    found = []
    for app in apps:
        for name, entry in _named(entries_of(app)):
            try:
                fields = _converted(app, name, entry)
                is_in_code = fields["name"] in registry.schedules and fields["name"] not in _declared
                if is_in_code or declared.setdefault(fields["name"], fields) != fields:
                    raise InvalidSchedule("another schedule has this name")
            except (JobMasterError, ValueError) as error:
                found.append(one_line(f"The entry {name!r} of beat_schedule will not run: {error}."))
    for problem in found:
        if problem not in problems:
            logger.error("%s", problem)
    for name in _declared.keys() - declared.keys():
        registry.schedules.pop(name, None)
    registry.schedules.update(declared)
    _declared.clear()
    _declared.update(declared)
    problems[:] = found


def entries_of(app: Any) -> dict[str, Any]:
    """With the one that beat adds for a result backend that does not purge itself."""
    entries = dict(app.conf.beat_schedule or {})
    backend = str(app.conf.result_backend or "jobmaster")
    if app.conf.result_expires and not backend.startswith("jobmaster") and not app.backend.supports_autoexpire:
        entries.setdefault(CLEANUP, {"task": CLEANUP, "schedule": crontab(0, 4), "options": {"expires": 12 * 3600}})
    return entries


def _named(entries: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Celery names an unnamed one after its call, whose arguments are not for everybody who may see a name."""
    counts: Counter[str] = Counter()
    for key, entry in entries.items():
        task = str(entry.get("task")) if isinstance(entry, Mapping) else ""
        if task and str(key).startswith(f"{task}("):
            counts[task] += 1
            yield f"{task} #{counts[task]}", entry
        else:
            yield str(key), entry


def _converted(app: Any, name: str, entry: Any) -> Fields:
    if not isinstance(entry, Mapping) or not entry.keys() >= {"task", "schedule"}:
        raise InvalidSchedule('it must be a dict with a "task" and a "schedule"')
    for unknown in sorted(entry.keys() - _KEYS - _OF_NO_EFFECT):
        raise InvalidSchedule(f"is not a key of an entry; use {', '.join(sorted(_KEYS))}", unknown)
    task = str(getattr(entry["task"], "name", entry["task"]))
    if task not in registry.definitions:
        raise InvalidSchedule(f"{task!r} is not registered; check its name, and that Celery imports its module", "task")
    fields = timings.of_schedule(app, entry["schedule"], relative=bool(entry.get("relative")))
    fields |= calls.of_call(app, task, entry.get("args"), entry.get("kwargs"), entry.get("options") or {})
    return checked(registry.definitions[task].spec, calls.with_starting_deadline(app, fields) | {"name": name})
