"""Every kind of fault. Each is a generator: it strikes, yields a `Strike`, and heals when it is resumed.

One that finds no victim yields nothing.
"""

import signal
from dataclasses import dataclass
from functools import partial

from tests.faults.members import send
from tests.faults.site import IN_USE, LEASE

EVERYONE = 0
SHORT, LONG = LEASE / 6, LEASE * 1.5
CLAIM_STATEMENT = b"status = 'claimed', claim ="
EFFECT = b"'effect 0 "


@dataclass
class Strike:
    victim: str
    seconds: float = 0
    # The process whose runs may be repeated because of it. None if it is no excuse for any repeat.
    excuses: int | None = None


def took_jobs(reply):
    return b"UPDATE " in reply and b"UPDATE 0" not in reply


def _pick(storm, rng, role, *, to_end=False, behind_proxy=False):
    """The steady members are never ended, so that their memory can be watched over the whole storm."""
    fit = [
        member
        for member in storm.members
        if role in (None, member.role)
        and member.is_up
        and not member.is_afflicted
        and not (to_end and member.name.startswith("steady"))
        and (member.proxy or not behind_proxy)
    ]
    return rng.choice(fit) if fit else None


def signal_runner(number, storm, rng):
    if (member := _pick(storm, rng, "worker")) and (runners := member.process.runners()):
        runner = rng.choice(runners)
        send([runner], number)
        # A runner ignores SIGTERM: only its supervisor decides when a job stops.
        excuses = None if number == signal.SIGTERM else runner.pid
        seconds = rng.choice([SHORT, LONG]) if number == signal.SIGSTOP else 0
        yield Strike(f"runner {runner.pid} of {member.name}", seconds, excuses)
        send([runner], signal.SIGCONT)


def end(role, number, storm, rng, *, whole=False):
    if member := _pick(storm, rng, role, to_end=True):
        member.end(number, whole=whole)
        yield Strike(f"{member.name} {member.process.pid}", excuses=member.process.pid)


def freeze(role, storm, rng, *, whole=False):
    if member := _pick(storm, rng, role):
        member.is_afflicted, frozen = True, member.everybody()[: None if whole else 1]
        send(frozen, signal.SIGSTOP)
        yield Strike(f"{member.name} {member.process.pid}", rng.choice([SHORT, LONG, LONG]), member.process.pid)
        send(frozen, signal.SIGCONT)
        member.is_afflicted = False


def take_database_down(how, seconds, storm, rng):
    if storm.database_is_up:
        storm.database_is_up = False
        getattr(storm.site.server, how)()
        yield Strike("the database", seconds, EVERYONE)
        storm.site.server.start()
        storm.database_is_up = True


def terminate_backends(storm, rng):
    if storm.database_is_up:
        clients = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        share = rng.choice([0.3, 1.0])
        ended = storm.site.query(f"SELECT pg_terminate_backend(pid) {clients} AND random() < {share}", None, IN_USE[:1])
        yield Strike(f"{len(ended)} backends")


def drop_replies(storm, rng):
    if member := _pick(storm, rng, None, behind_proxy=True):
        member.proxy.drop_reply_to(b"COMMIT")
        if member.role == "worker":
            member.proxy.drop_reply_to(CLAIM_STATEMENT, when=took_jobs)
            member.proxy.drop_reply_to(b"COMMIT", after=EFFECT)
        yield Strike(member.name)


def go_silent(storm, rng):
    # Not a producer, whose connection is the project's own and would wait for as long as TCP does.
    if member := _pick(storm, rng, rng.choice(["worker", "coordinator"]), behind_proxy=True):
        member.is_afflicted = True
        member.proxy.go_silent()
        yield Strike(f"{member.name} {member.process.pid}", rng.choice([SHORT, LONG]), member.process.pid)
        member.proxy.restore()
        member.is_afflicted = False


def hold_transaction(storm, rng):
    """It has an old snapshot, and holds the rows of some jobs and a schedule."""
    if storm.database_is_up:
        alias = rng.choice(IN_USE) if storm.is_migrating else IN_USE[0]
        connection = storm.site.connect(alias)
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM lab_note")
        holder = storm.site.connect(alias)
        holder.execute("BEGIN")
        for rows in ("job WHERE status IN ('claimed', 'running')", "job WHERE status = 'queued'", "schedule"):
            holder.execute(
                f"SELECT FROM jobmaster_{rows} LIMIT {1 if rows == 'schedule' else 5} FOR UPDATE SKIP LOCKED"
            )
        yield Strike(f"the database {alias}", LONG)
        connection.close()
        holder.close()


FAULTS = {
    "SIGKILL of a runner": partial(signal_runner, signal.SIGKILL),
    "SIGTERM of a runner": partial(signal_runner, signal.SIGTERM),
    "SIGSTOP of a runner": partial(signal_runner, signal.SIGSTOP),
    "SIGKILL of a supervisor": partial(end, "worker", signal.SIGKILL),
    "SIGTERM of a supervisor": partial(end, "worker", signal.SIGTERM),
    "SIGSTOP of a supervisor": partial(freeze, "worker"),
    "SIGKILL of a whole worker": partial(end, "worker", signal.SIGKILL, whole=True),
    "SIGSTOP of a whole worker": partial(freeze, "worker", whole=True),
    "SIGKILL of a coordinator": partial(end, "coordinator", signal.SIGKILL),
    "SIGTERM of a coordinator": partial(end, "coordinator", signal.SIGTERM),
    "SIGSTOP of a coordinator": partial(freeze, "coordinator"),
    "SIGKILL of a producer": partial(end, "producer", signal.SIGKILL),
    "short database crash": partial(take_database_down, "crash", 0),
    "long database crash": partial(take_database_down, "crash", LEASE * 1.1),
    "short database restart": partial(take_database_down, "stop", 0),
    "long database restart": partial(take_database_down, "stop", LEASE * 1.1),
    "terminated backends": terminate_backends,
    "dropped replies": drop_replies,
    "silent network": go_silent,
    "long transaction": hold_transaction,
}


def later_round(rng):
    """Fewer outages, which would leave a coordinator no lease of contact in which to recover, and more small faults."""
    outages = [kind for kind in FAULTS if "database" in kind]
    small = [kind for kind in FAULTS if "runner" in kind or kind == "dropped replies"]
    kinds = [kind for kind in FAULTS if kind not in outages] + small * 2 + rng.sample(outages, 2)
    return rng.sample(kinds, len(kinds))
