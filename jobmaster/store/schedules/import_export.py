"""Schedules as a JSON file: `{"version": 1, "schedules": [...]}`, without the fields that are at their defaults."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Any, BinaryIO

from django.db import transaction

from jobmaster.exceptions import InvalidSchedule, JobMasterError
from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.store.schedules import saving
from jobmaster.values import bounds, payload
from jobmaster.values.durations import format_duration
from jobmaster.values.options import format_timeout
from jobmaster.values.priority import Priority
from jobmaster.values.schedule_fields import DEFINING_FIELDS, clean_field
from jobmaster.values.text import one_line

VERSION = 1
_FIELDS = (*DEFINING_FIELDS, "status")
_MOST_ERRORS = 50


class InvalidScheduleFile(InvalidSchedule):
    def __init__(self, errors: list[str]) -> None:
        super().__init__("\n".join(errors))
        self.errors = errors


def export(cluster: ClusterConfig) -> Iterator[dict[str, Any]]:
    """The entries for a cluster. Code schedules travel with their code."""
    rows = table(Schedule, cluster.database).filter(cluster=cluster.name, from_code=False).order_by("name")
    page = list(rows[:BATCH])
    while page:
        for schedule in page:
            # It may have been saved before its job had secrets.
            saving.encrypt_secrets(schedule, schedule)
            yield _entry(schedule)
        page = list(rows.filter(name__gt=page[-1].name)[:BATCH])


def _entry(schedule: Schedule) -> dict[str, Any]:
    values = {name: getattr(schedule, name) for name in _FIELDS}
    if schedule.every:
        # An interval is counted from its creation, which an import would otherwise move.
        values["start_at"] = schedule.start_at or schedule.created_at
    entry = {}
    for name, value in values.items():
        if name in ("name", "job_name", "status") or value != clean_field(name, None):
            if isinstance(value, datetime):
                value = value.isoformat()
            elif isinstance(value, timedelta):
                value = format_timeout(value) if name == "timeout" else format_duration(value)
            elif name == "priority":
                value = Priority(value).name.lower()
            entry[name] = payload.to_json(value)
    return entry


def import_file(file: BinaryIO, *, dry_run: bool = False) -> list[tuple[str, str]]:
    """All or nothing. Returns each schedule's name, and whether it is "created", "updated" or "unchanged"."""
    checked, errors, seen = [], [], set()
    for number, entry in enumerate(_read(file), 1):
        try:
            cluster, schedule, verdict = check_entry(entry)
            if (cluster.name, schedule.name) in seen:
                raise InvalidSchedule("is in the file twice", "name")
            seen.add((cluster.name, schedule.name))
            checked.append((cluster, schedule, verdict))
        except JobMasterError as error:
            label = f" ({entry['name']!s:.80})" if isinstance(entry, dict) and entry.get("name") else ""
            errors.append(one_line(f"entry {number}{label}: {error}"))
            if len(errors) == _MOST_ERRORS:
                break
    if errors:
        raise InvalidScheduleFile(errors)
    if not dry_run:
        with ExitStack() as transactions:
            for db in {cluster.database for cluster, _, _ in checked}:
                transactions.enter_context(transaction.atomic(using=db))
            for cluster, schedule, verdict in checked:
                if verdict != "unchanged":
                    saving.write(cluster, schedule)
    return [(schedule.name, verdict) for _, schedule, verdict in checked]


def _read(file: BinaryIO) -> list[Any]:
    content = file.read(bounds.IMPORT_BYTES + 1)
    if len(content) > bounds.IMPORT_BYTES:
        raise InvalidScheduleFile([f"the file is over the limit of {bounds.IMPORT_BYTES // 2**20} MiB"])
    try:
        document = json.loads(content, cls=payload.PayloadDecoder)
    except (ValueError, RecursionError) as error:
        raise InvalidScheduleFile([f"the file is not JSON: {error}"]) from None
    if not isinstance(document, dict) or not isinstance(document.get("schedules"), list):
        raise InvalidScheduleFile(['the file must be an object with a list under "schedules"'])
    if _whole(document.get("version", VERSION)) != VERSION:
        raise InvalidScheduleFile([f"the file has version {document['version']!r:.20}; this release reads {VERSION}"])
    return list(document["schedules"])


def _whole(value: Any) -> Any:
    """Templates and other tools write 2 as "2" or 2.0."""
    match = re.fullmatch(r"\s*([0-9]{1,9})(\.0*)?\s*", str(value))
    return int(match[1]) if match else value


def check_entry(entry: Any) -> tuple[ClusterConfig, Schedule, str]:
    """What to give to `saving.write`, and what that would do."""
    if not isinstance(entry, dict):
        raise InvalidSchedule(f"must be an object, not {type(entry).__name__}")
    given = {key.strip().lower(): value for key, value in entry.items()}
    for key in given.keys() - set(_FIELDS):
        raise InvalidSchedule(f"is not a field; use {', '.join(_FIELDS)}", key[:80])
    given |= {name: _whole(given.get(name)) for name in ("max_retries", "max_catch_up")}
    fields = {name: clean_field(name, given.get(name)) for name in DEFINING_FIELDS}
    fields["cluster"] = fields["cluster"] or saving.default_cluster(fields["job_name"])
    stored = None
    if cluster := clusters.every().get(fields["cluster"]):
        stored = table(Schedule, cluster.database).filter(cluster=cluster.name, name=fields["name"]).first()
    before = stored and _entry(stored)
    schedule = stored or Schedule()
    # An entry that says nothing of its status leaves an operator's pause alone.
    for name, value in (fields | {"status": given.get("status") or schedule.status}).items():
        setattr(schedule, name, value)
    cluster = saving.validate(schedule, importing=True)
    return cluster, schedule, "created" if not stored else "unchanged" if _entry(schedule) == before else "updated"
