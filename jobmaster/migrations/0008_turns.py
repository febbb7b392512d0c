"""Gives jobs their turns and waitlists, in small transactions. It can be run again if it is interrupted."""

from collections import defaultdict

from django.db import migrations, models
from django.db.models import Q

from jobmaster.migrations._operations import AddIndexWithoutBlocking, RemoveIndexWithoutBlocking
from jobmaster.values.turns import turn_of

KINDS = ("singleton", "concurrency", "rate")
KEYS = [f"{kind}_key" for kind in KINDS]
BATCH = 2000


def give_turns(apps, schema_editor):
    db = schema_editor.connection.alias
    jobs, waitlist = apps.get_model("jobmaster", "Job").objects.using(db), apps.get_model("jobmaster", "Waitlist")
    limited = jobs.filter(finished_at__isnull=True).exclude(**dict.fromkeys(KEYS))
    rows = limited.order_by("pk").values("pk", "cluster", "blocked_on", "blocked_key", "created_at", *KEYS)
    page = list(rows[:BATCH])
    while page:
        by_turn = defaultdict(list)
        for row in page:
            by_turn[turn_of(row)].append(row["pk"])
        for turn, ids in by_turn.items():
            jobs.filter(pk__in=ids).update(turn=turn)
        # These are at the front of their waitlists.
        in_front = Q(status__in=["claimed", "running"]) | Q(status="queued", singleton_key__isnull=False, overlap=None)
        jobs.filter(in_front, pk__in=[row["pk"] for row in page]).update(gates_passed=len(KINDS))
        gates = {(r["cluster"], r["blocked_on"], r["blocked_key"]): r["created_at"] for r in page}
        waitlist.objects.using(db).bulk_create(
            waitlist(cluster=cluster, kind=kind, key=key, check_at=since)
            for (cluster, kind, key), since in gates.items()
            if kind in KINDS
        )
        page = list(rows.filter(pk__gt=page[-1]["pk"])[:BATCH])


def forget_waitlists(apps, schema_editor):
    """There may be several rows for one key, and the earlier code makes its own anew."""
    apps.get_model("jobmaster", "Waitlist").objects.using(schema_editor.connection.alias).all().delete()


def index(name, fields, **condition):
    return AddIndexWithoutBlocking(
        "job", models.Index(fields=["cluster", *fields], condition=Q(**condition), name=f"jobmaster_job_{name}")
    )


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("jobmaster", "0007_columns_for_turns")]

    operations = [
        migrations.RunPython(give_turns, forget_waitlists),
        index("turns", ["lane", "priority", "turn", "run_after", "id"], status="queued"),
        index("keyed", ["lane", "priority", "run_after"], status="queued", turn__gt=0),
        index("waiting", ["blocked_on", "blocked_key", "-priority", "fair_key", "run_after", "id"], status="blocked"),
        *(
            index(
                f"{kind}_use",
                [key, "status", "gates_passed", *more],
                finished_at__isnull=True,
                **{f"{key}__isnull": False},
            )
            for kind, key, more in zip(
                KINDS, KEYS, [[], ["blocked_on", "rate_key"], ["blocked_on", "concurrency_key"]], strict=True
            )
        ),
        *(RemoveIndexWithoutBlocking("job", f"jobmaster_job_{name}") for name in ("queued", "waitlist", *KINDS)),
    ]
