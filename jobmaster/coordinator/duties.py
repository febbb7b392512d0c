"""Every duty. Those that must be on time have a thread of their own, so that a long purge delays no schedule."""

from collections.abc import Iterator

from jobmaster.conf import get_settings
from jobmaster.coordinator.duty import Duty, Turn, again_if
from jobmaster.coordinator.passes import Steps, in_passes
from jobmaster.coordinator.retention import Retention
from jobmaster.store.agents import applied_changes, registrations
from jobmaster.store.cluster import clusters, folding, sent_forms, workers
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.notifications import Topic
from jobmaster.store.jobs import dependencies, expiry, idempotency, promote, recover
from jobmaster.store.limits import rates, waitlist
from jobmaster.store.moves import protocol
from jobmaster.store.schedules import firing, from_code
from jobmaster.store.upkeep import forwarding, published_names, purge_jobs

# A sweep begins again for as long as jobs wait, so it goes gently.
_BETWEEN_PAGES = 0.2


def _promote(turn: Turn) -> float | None:
    # A migrating cluster forwards its held jobs instead.
    return None if turn.cluster.is_migrating else promote.promote(turn.cluster)


def _declare(turn: Turn) -> float:
    from_code.declare(turn.cluster)
    return get_settings().worker.heartbeat_interval.total_seconds()


def _apply_code(turn: Turn) -> None:
    # A migrating cluster's schedules are declared in its target.
    if not turn.cluster.is_migrating:
        from_code.apply(turn.cluster)
        if turn.may_judge:
            from_code.retire_undeclared(turn.cluster)


def _follow_zone(turn: Turn) -> float | None:
    zone, after = turn.bookmark or (None, None)
    if zone == turn.cluster.time_zone and after is None:
        return None
    after = firing.follow_cluster_zone(turn.cluster, after if zone == turn.cluster.time_zone else None)
    turn.bookmark = turn.cluster.time_zone, after
    return again_if(after)


def _retry_quarantined(turn: Turn) -> float | None:
    turn.bookmark = firing.retry_quarantined(turn.cluster, turn.bookmark)
    return again_if(turn.bookmark)


def _sweep_dependencies(turn: Turn) -> float | None:
    turn.bookmark, was_busy = dependencies.sweep(turn.cluster.database, turn.bookmark or 0)
    return _BETWEEN_PAGES if was_busy else None


def _tidy(turn: Turn) -> float | None:
    workers.forget_vanished(turn.cluster)
    db = turn.cluster.database
    return again_if(rates.forget_expired(db) | idempotency.forget_unmet_reservations(db))


def _forget_agent_records(turn: Turn) -> float | None:
    more = applied_changes.forget_old(turn.cluster.database)
    if turn.cluster.database == registrations.database():
        more |= registrations.tidy()
    return again_if(more)


def _forget_forms(turn: Turn) -> float | None:
    return again_if(turn.cluster.database == clusters.home_database() and sent_forms.forget_old())


def _finish_moves(cluster: ClusterConfig) -> Iterator[int]:
    if protocol.finish_interrupted(cluster):
        yield 1


def _forwarding(name: str, forward: Steps, *topics: str) -> Duty:
    def steps(cluster: ClusterConfig) -> Iterator[int]:
        return forward(cluster) if cluster.is_migrating else iter(())

    return Duty(name, in_passes(lambda: steps), topics=topics)


# A duty's name is stored with its problem, and only the same name clears it.
TIMELY = [
    FIRING := Duty("schedules", lambda turn: firing.fire_due(turn.cluster), (Topic.SCHEDULES,), needs_cron=True),
    PROMOTING := Duty("onboarding", _promote),
    EXPIRY := Duty("expiry", lambda turn: expiry.sweep(turn.cluster)),
    # It has waited a whole lease by then, so a few polls more hardly matter.
    RECOVERY := Duty("recovery", lambda turn: again_if(turn.may_judge and recover.recover(turn.cluster)), polls=5),
    Duty("limits", lambda turn: waitlist.advance_due(turn.cluster, lead=waitlist.LEAD), (Topic.WAITLISTS,)),
]
HOUSEKEEPING = [
    # Every worker does this one, whether or not it coordinates.
    DECLARING := Duty("declaring", _declare, polls=15),
    CODE_SCHEDULES := Duty("code schedules", _apply_code, (Topic.DECLARATIONS,), polls=5, needs_cron=True),
    TIME_ZONE := Duty("time zone", _follow_zone, needs_cron=True),
    QUARANTINE := Duty("quarantine", _retry_quarantined, polls=10, needs_cron=True),
    # Dependants mostly go on when their parents end. This covers whatever that missed.
    DEPENDENCIES := Duty("dependencies", _sweep_dependencies, polls=5),
    Duty("tidying", _tidy, polls=30),
    Duty("published names", lambda turn: published_names.forget_removed(turn.cluster), polls=60),
    AGENT_RECORDS := Duty("old agent records", _forget_agent_records, polls=30),
    Duty("old forms", _forget_forms, polls=60),
    # In every cluster: a move outlives the setting that began it.
    Duty("moves", in_passes(lambda: _finish_moves), polls=5, in_archives=True),
    # A duty for each kind of row, so that a million future jobs delay none that is due.
    _forwarding("migration of due jobs", forwarding.forward_due_jobs, Topic.HOUSEKEEPING),
    _forwarding("migration of later jobs", forwarding.forward_later_jobs),
    _forwarding("migration of dependants", forwarding.forward_dependants),
    _forwarding("migration of schedules", forwarding.forward_schedules),
    Duty("purges", in_passes(lambda: purge_jobs.carry_out_requests), (Topic.HOUSEKEEPING,), polls=5, in_archives=True),
    RETENTION := Duty("retention", in_passes(Retention), polls=10, in_archives=True),
    FOLDING := Duty("statistics", lambda turn: again_if(folding.fold(turn.cluster)), polls=5, in_archives=True),
    OLD_STATISTICS := Duty(
        "old statistics", lambda turn: again_if(folding.forget_old(turn.cluster)), polls=60, in_archives=True
    ),
]
