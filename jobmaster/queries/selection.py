"""The jobs that some filters and a search select, as one value that can be listed, counted and walked."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Job
from jobmaster.queries import causes, job_search, jobs, scanning
from jobmaster.queries.jobs import Status
from jobmaster.queries.reading import COUNT_CAP, Count, SearchTooSlow, count_up_to, time_limit, within
from jobmaster.queries.scanning import Paged, Stretch
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.values.ids import first_id_at

# Spelt out, it lets the planner use the partial indexes for a rare name or a small cluster.
_UNFINISHED = Q(status=Status.HELD) | Q(status=Status.BLOCKED) | Q(status=Status.QUEUED) | Q(status__in=Job.ACTIVE)
_FINISHED = Q(finished_at__isnull=False)
# An id has the time of its enqueuer's clock.
_CLOCKS_DIFFER = timedelta(days=1)
_COUNT_SECONDS = 0.3


@dataclass(frozen=True)
class JobFilter:
    status: str = ""
    name: str = ""
    # As it was typed.
    search: str = ""
    lane: str = ""
    priority: int | None = None
    schedule: UUID | None = None
    worker: UUID | None = None
    tag: str = ""
    # About when a job finished or, if it has not, when it was enqueued.
    since: datetime | None = None
    until: datetime | None = None
    cause: str = ""
    # A kind of limit, and a job that has the key. The key itself is payload.
    limit: tuple[str, UUID] | None = None
    # Whether the asker may see payloads, and so search them.
    payloads: bool = False

    @property
    def is_narrowed(self) -> bool:
        return self != JobFilter(self.status, payloads=self.payloads)


class Selection:
    def __init__(self, cluster: ClusterConfig, wanted: JobFilter) -> None:
        if wanted.cause and not wanted.payloads:
            raise InvalidOption(_("A cause is part of an error, so it takes leave to see payloads."))
        self._cluster, self._wanted = cluster, wanted
        self.search = job_search.understand(cluster, wanted.search, payloads=wanted.payloads)
        self._judge = job_search.Judge(self.search.terms, payloads=wanted.payloads)
        self._tag = wanted.tag or self.search.tag
        # Otherwise each job is looked at here, after the database has found it.
        self._is_exact = not (self.search.terms or wanted.cause)
        self.rows = self._filtered()

    def _filtered(self) -> QuerySet[Job]:
        cluster, wanted, search = self._cluster, self._wanted, self.search
        rows = jobs.tagged(cluster, self._tag) if self._tag else table(Job, cluster.database)
        if wanted.tag and not job_search.is_tag(cluster, wanted.tag):
            rows = rows.none()
        if wanted.tag and search.tag:
            rows = rows.filter(tag_rows__text=search.tag)
        exact: dict[str, object] = {"cluster": cluster.name, "pk": search.id, "name__in": search.names}
        exact |= {"name": wanted.name, "lane": wanted.lane, "priority": wanted.priority, "schedule_id": wanted.schedule}
        rows = rows.filter(**{column: value for column, value in exact.items() if value})
        if wanted.worker:
            rows = rows.filter(status__in=Job.ACTIVE, worker_id=wanted.worker)
        if wanted.limit:
            rows = rows.filter(self._at_limit(*wanted.limit))
        if wanted.status:
            return rows.filter(jobs.has_status(wanted.status), self._in_period(wanted.status in Job.FINISHED))
        return rows.filter(_UNFINISHED & self._in_period(False) | _FINISHED & self._in_period(True))

    def _in_period(self, is_finished: bool) -> Q:
        period = within("finished_at" if is_finished else "created_at", self._wanted.since, self._wanted.until)
        return period if is_finished else period & self._recent_ids()

    def _recent_ids(self) -> Q:
        return Q(pk__gte=first_id_at(self._wanted.since - _CLOCKS_DIFFER)) if self._wanted.since else Q()

    def _at_limit(self, kind: str, job_id: UUID) -> Q:
        """The jobs that wait for this key, and those that hold it."""
        key = table(Job, self._cluster.database).filter(pk=job_id).values_list(f"{kind}_key", flat=True).first()
        if key is None:
            return Q(pk__in=[])
        holds = Q(status__in=Job.ACTIVE, finished_at__isnull=True, **{f"{kind}_key": key})
        return Q(status=Status.BLOCKED, blocked_on=kind, blocked_key=key) | holds

    def find(
        self, take: int, cursor: str | None, also: Q | None = None, *, patient: bool = False
    ) -> tuple[list[Job], Paged]:
        """One bounded search, which may find fewer than there are. `also` narrows it."""
        stretches = self._stretches(self.rows.filter(also) if also else self.rows, is_whole=not also)
        return scanning.scan(stretches, take, cursor, None if self._is_exact else self._accepts, patient=patient)

    def count(self) -> Count | None:
        """None if that cannot be told quickly."""
        if not self._is_exact:
            return None
        stretches, total = self._stretches(self.rows, is_whole=True), 0
        with suppress(SearchTooSlow), time_limit(self._cluster.database, _COUNT_SECONDS):
            for stretch in stretches:
                for part in stretch.narrow or [stretch.rows]:
                    counted = count_up_to(part, COUNT_CAP - total, stretch.order[:-1] or stretch.order)
                    total += counted["count"]
                    if counted["capped"]:
                        return {"count": total, "capped": True}
            return {"count": total, "capped": False}
        return None

    def _accepts(self, job: Job) -> bool:
        return (not self._wanted.cause or causes.cause_of(job.error) == self._wanted.cause) and self._judge.accepts(job)

    def _stretches(self, rows: QuerySet[Job], *, is_whole: bool) -> list[Stretch[Job]]:
        cluster, wanted, status = self._cluster, self._wanted, self._wanted.status
        everything = table(Job, cluster.database)
        if self._tag:
            return [self._stretch(rows, ("-tagged_id",), "created_at", jobs.tagged(cluster, self._tag))]
        if status in Job.FINISHED:
            return [self._by_end(rows, status)]
        # A cursor holds the columns of its order, and those of blocked jobs are keys, which may quote a secret.
        has_own_order = status in jobs.ORDERS and status != Status.BLOCKED
        if has_own_order and is_whole and not replace(wanted, lane="", priority=None).is_narrowed:
            return [self._stretch(rows, jobs.ORDERS[status], "created_at")]
        if status or not (wanted.since or wanted.until):
            return [self._stretch(rows, ("-id",), "created_at", everything.filter(self._recent_ids()))]
        unfinished = self._stretch(
            rows.filter(_UNFINISHED), ("-id",), "created_at", everything.filter(self._recent_ids())
        )
        return [unfinished, self._by_end(rows.filter(_FINISHED, self._in_period(True)), *Job.FINISHED)]

    def _by_end(self, rows: QuerySet[Job], *statuses: str) -> Stretch[Job]:
        wide = [jobs.with_status(self._cluster, status).filter(self._in_period(True)) for status in statuses]
        stretch = self._stretch(rows.filter(status__in=statuses), jobs.ORDERS[statuses[0]], "finished_at", *wide)
        # Each status has its own part of the index.
        return replace(stretch, narrow=[rows.filter(status=one) for one in statuses]) if len(wide) > 1 else stretch

    def _stretch(self, rows: QuerySet[Job], order: tuple[str, ...], time: str, *wide: QuerySet[Job]) -> Stretch[Job]:
        fields = {*jobs.SUMMARY_FIELDS, *(column.lstrip("-") for column in order)} - {"tagged_id"}
        if self._is_exact:
            return Stretch(rows.only(*fields), order, time, wide=wide)
        candidates = rows.filter(error__contains=causes.clue_to(self._wanted.cause)) if self._wanted.cause else rows
        if self.search.terms:
            candidates = self._judge.candidates(candidates)
            fields.update(job_search.PAYLOAD_FIELDS if self._wanted.payloads else ())
        return Stretch(candidates.only(*fields), order, time, [rows], wide)


def select(cluster: ClusterConfig, wanted: JobFilter) -> QuerySet[Job]:
    """All that the filters select. It has more if there is a search or a cause, which only `step` can judge."""
    return Selection(cluster, wanted).rows.order_by()


def step(
    cluster: ClusterConfig, wanted: JobFilter, cursor: str | None, also: Q | None = None
) -> tuple[list[UUID], str | None]:
    """The ids that one bounded search finds, which may be none, and the cursor if the walk has not ended."""
    found, paged = Selection(cluster, wanted).find(BATCH, cursor, also)
    return [job.pk for job in found], paged["cursor"]
