"""The jobs that schedules give. One instant gives at most one: a unique index backs the cursor."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

from jobmaster.conf import get_settings
from jobmaster.cron import Dropped, parse_zone
from jobmaster.exceptions import InvalidPayload
from jobmaster.models import Job, Schedule
from jobmaster.store.cluster import catalog
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import job_rows, notifications
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import skipping_locked, table
from jobmaster.store.jobs import finish, waiting
from jobmaster.store.jobs.claim_keyed import KEY_IS_HELD
from jobmaster.store.jobs.recipes import NO_DELAY, Recipe, announced, hint_for
from jobmaster.store.limits import waitlist
from jobmaster.store.limits.keys import SINGLETON
from jobmaster.store.schedules.timings import zone_of
from jobmaster.values import payload
from jobmaster.values.attempts import Gate
from jobmaster.values.ids import new_id_block
from jobmaster.values.options import (
    KEY_OPTIONS,
    Options,
    clean_job_options,
    for_every_occasion,
    merge,
    refuse_endless_hold,
)
from jobmaster.values.schedule_fields import clean_field
from jobmaster.values.spec import ANY_ARGUMENTS, JobSpec, literal
from jobmaster.values.turns import turn_of

CRON_LANE = "cron"
_OWN_OPTIONS = ("priority", "timeout", "max_retries", "retry_delay", "expires")


def template(cluster: ClusterConfig, schedule: Schedule, spec: JobSpec) -> Columns:
    """The columns that all of a schedule's occurrences have. Raises if there could be none."""
    own = {name: getattr(schedule, name) for name in _OWN_OPTIONS}
    own |= {"lane": schedule.lane or None, "metadata": schedule.metadata or None}
    own["tags"] = literal(clean_field("tags", schedule.tags))
    defaults = {"lane": CRON_LANE, "timeout": get_settings().cron.default_timeout.total_seconds()}
    options: Options = merge(defaults | for_every_occasion(spec.options), clean_job_options(own))
    recipe = Recipe(spec, announced(spec.name, options), cluster)
    cluster.require_priority(recipe.shared["priority"], f"The schedule {schedule.name}")
    try:
        row = recipe.row(0, schedule.args, schedule.kwargs)
    except InvalidPayload:
        if not schedule.from_code or spec.signature is ANY_ARGUMENTS:
            raise
        # The arguments fit the code that declared them. In a rolling deploy this process may have other code.
        plain = {name: value for name, value in spec.options.items() if name not in (*KEY_OPTIONS, "tags")}
        return template(cluster, schedule, JobSpec(spec.name, plain, ANY_ARGUMENTS))
    key = None if schedule.overlap == Schedule.Overlap.ALLOW else schedule.singleton_key or schedule.name
    refuse_endless_hold(options, has_singleton_key=key is not None)
    zone = zone_of(schedule, cluster)
    if schedule.monitor:
        timing = {"cron": schedule.cron, "every": schedule.every, "retries": recipe.shared["max_retries"]}
        timing |= {"match_both_days": True} if schedule.match_both_days else {}
        row["telemetry"] = json.dumps({"monitor": {"name": schedule.name, **timing}})
    columns = recipe.shared | row | {"schedule_id": schedule.pk.hex, "singleton_key": key, "scheduled_zone": zone}
    return columns | {"turn": turn_of(columns)}


class _Due(NamedTuple):
    rows: list[Columns]
    # Whether they may be skipped or superseded. If not, they wait for their key.
    replaceable: bool


class Occurrences:
    """Gathers the jobs of many schedules, to write them in a few statements. Use it inside one transaction."""

    def __init__(self, cluster: ClusterConfig, now: datetime) -> None:
        self._cluster = cluster
        self._now = now
        self._specs: dict[str, JobSpec] = {}
        self._due: list[_Due] = []
        self._records: list[Columns] = []
        # Why each of those that are written only to be skipped is, by id.
        self._skipped: dict[str, str] = {}
        self._first_id = new_id_block()
        self.count = 0

    def _template(self, schedule: Schedule) -> Columns:
        if schedule.job_name not in self._specs:
            self._specs[schedule.job_name] = catalog.find_or_assume(schedule.job_name)
        return template(self._cluster, schedule, self._specs[schedule.job_name])

    def _new_id(self) -> str:
        self.count += 1
        return f"{self._first_id + self.count:032x}"

    def add(
        self, schedule: Schedule, instants: Sequence[datetime], *, replaceable: bool, is_manual: bool = False
    ) -> list[UUID]:
        """Those that somebody asked for by hand are due only now, as far as their expiry goes."""
        if not instants:
            return []
        shared: Columns = self._template(schedule) | {"overlap": str(schedule.overlap) if replaceable else None}
        rows: list[Columns] = [shared | {"id": self._new_id(), "run_after": at, "scheduled_for": at} for at in instants]
        if lifetime := shared.get("expires_at"):
            for row in rows:
                row["expires_at"] = (self._now if is_manual else row["run_after"].astimezone(UTC)) + lifetime
        self._due.append(_Due(rows, replaceable))
        return [UUID(row["id"]) for row in rows]

    def add_record(self, schedule: Schedule, dropped: Dropped) -> None:
        row: Columns = self._template(schedule) | {"id": self._new_id(), "run_after": dropped.last, "expires_at": None}
        first, last = (at.astimezone(parse_zone(row["scheduled_zone"])) for at in (dropped.first, dropped.last))
        missed = {"count": dropped.count, "exact": dropped.exact, "first": dropped.first, "last": dropped.last}
        row["metadata"] = payload.dumps(payload.loads(row["metadata"]) | {"missed": missed})
        count = f"{'' if dropped.exact else 'at least '}{dropped.count}"
        self._skip(row, f"Missed {count} instant(s), from {first.isoformat()} to {last.isoformat()}.")
        self._records.append(row)

    def _skip(self, row: Columns, reason: str) -> None:
        self._skipped[row["id"]] = reason

    def write(self) -> None:
        if not self._due and not self._records:
            return
        in_use, held = self._keys_in_use()
        for due in self._due:
            if due.rows[0]["overlap"] == Schedule.Overlap.SKIP and due.rows[0]["singleton_key"] in held:
                for row in due.rows:
                    self._skip(row, KEY_IS_HELD)
        self._supersede([due.rows for due in self._due if due.replaceable and due.rows[0]["id"] not in self._skipped])
        rows = [row for due in self._due for row in due.rows]
        queued = [row for row in rows if row["status"] == Job.Status.QUEUED and row["id"] not in self._skipped]
        self._keep_in_order([row for row in queued if row["singleton_key"]], in_use)
        self._insert(self._records + rows)

    def _keys_in_use(self) -> tuple[set[str], set[str]]:
        """The singleton keys that unfinished jobs have, and those that are held."""
        keys = {due.rows[0]["singleton_key"] for due in self._due} - {None}
        unfinished = table(Job, self._cluster.database).filter(
            cluster=self._cluster.name, singleton_key__in=keys, finished_at__isnull=True
        )
        found = list(unfinished.values_list("singleton_key", "status", "suspended_for").distinct())
        held = {str(key) for key, status, suspended in found if status in Job.ACTIVE or suspended}
        return {str(key) for key, _, _ in found}, held

    def _supersede(self, series: list[list[Columns]]) -> None:
        """The newest occurrence of each schedule takes the place of those that have never started."""
        db = self._cluster.database
        newest = {UUID(rows[-1]["schedule_id"]): rows[-1] for rows in series}
        for rows in series:
            for row in rows[:-1]:
                self._skip(row, _superseded_by(rows[-1]))
        unstarted = table(Job, db).filter(
            schedule_id__in=newest, overlap__isnull=False, finished_at__isnull=True, attempts=0, status__in=Job.WAITING
        )
        # A recovered job may have begun unrecorded, unless it has a singleton key.
        unstarted = unstarted.exclude(recovered=True, singleton_key__isnull=True).filter(suspended_for=None)
        reasons = {}
        for job in skipping_locked(unstarted).only("schedule", *waiting.FIELDS):
            if job.blocked_on != Job.BlockedOn.MOVE and job.schedule_id:
                successor = newest[job.schedule_id]
                successor["run_after"] = min(successor["run_after"], job.run_after)
                reasons[job] = _superseded_by(successor)
        finish.without_running(db, reasons, Job.Status.SKIPPED, self._now)

    def _keep_in_order(self, rows: list[Columns], in_use: set[str]) -> None:
        """Jobs that must all run go through their key's waitlist, which holds for any number of workers."""
        for row in rows:
            if row["overlap"] is None and row["singleton_key"] in in_use:
                row |= {
                    "status": Job.Status.BLOCKED.value,
                    "blocked_on": SINGLETON,
                    "blocked_key": row["singleton_key"],
                }
            elif row["overlap"] is None:
                row["gates_passed"] = 1
            in_use.add(row["singleton_key"])

    def _insert(self, rows: list[Columns]) -> None:
        cluster, db = self._cluster, self._cluster.database
        alike: dict[tuple[str, ...], list[Columns]] = {}
        for row in rows:
            alike.setdefault(tuple(row), []).append(row)
        for group in alike.values():
            for batch in batches(group):
                job_rows.insert(db, {}, batch, skip_conflicts=True)
        skipped = {
            Job(pk=UUID(row["id"]), cluster=cluster.name, name=row["name"]): self._skipped[row["id"]]
            for row in rows
            if row["id"] in self._skipped
        }
        finish.without_running(db, skipped, Job.Status.SKIPPED, self._now)
        waitlist.remind(cluster, {Gate(SINGLETON, row["blocked_key"]) for row in rows if "blocked_key" in row})
        for lane, priority, is_keyed in {(row["lane"], row["priority"], bool(row["turn"])) for row in rows}:
            notifications.send(db, cluster.name, hint_for(cluster, lane, priority, NO_DELAY, is_keyed=is_keyed))


def _superseded_by(row: Columns) -> str:
    return f"Superseded before it started by the occurrence of {row['scheduled_for'].isoformat()}."
