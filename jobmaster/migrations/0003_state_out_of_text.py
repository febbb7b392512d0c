"""Moves state out of text and into the new columns, in small transactions. It can be run again if it is interrupted.

`blocked_on` was "dependencies", "<kind of limit>:<key>" or "moving:<mark>". A schedule's `moving` was a mark:
"out:<the move's id>" on an original or "in:<the move's id>" on its copy.
"""

from django.db import migrations, models
from django.db.models import Case, F, Q, Value, When
from django.db.models.functions import Concat, Substr

from jobmaster.migrations._operations import AddIndexWithoutBlocking, RemoveIndexWithoutBlocking

LIMITS = ("singleton", "concurrency", "rate")
LEFT_ALONE = Q(error__startswith="A worker left it alone", finished_at__isnull=True)
BATCH = 2000


def pages(rows):
    """By id, so that the table is read once."""
    page = list(rows.order_by("pk").values_list("pk", flat=True)[:BATCH])
    while page:
        yield rows.filter(pk__in=page)
        page = list(rows.filter(pk__gt=page[-1]).order_by("pk").values_list("pk", flat=True)[:BATCH])


def distinct(rows, *columns):
    return set(rows.values_list(*columns))


def read_mark(mark):
    side, move_id = mark.split(":")[-2:]
    return {"move_id": move_id, "is_copy": side == "in"}


def write_mark(move_id, is_copy):
    return f"{'in' if is_copy else 'out'}:{move_id.hex}"


def into_columns(apps, schema_editor):
    db = schema_editor.connection.alias
    for page in pages(apps.get_model("jobmaster", "Schedule").objects.using(db).exclude(moving="")):
        for (mark,) in distinct(page, "moving"):
            page.filter(moving=mark).update(**read_mark(mark))
    jobs = apps.get_model("jobmaster", "Job").objects.using(db)
    for page in pages(jobs.filter(Q(blocked_on__contains=":") | LEFT_ALONE)):
        page.filter(LEFT_ALONE).update(unfit=True)
        for kind in LIMITS:
            limited = page.filter(blocked_on__startswith=f"{kind}:")
            limited.update(blocked_on=kind, blocked_key=Substr("blocked_on", len(kind) + 2))
        for (mark,) in distinct(page.filter(blocked_on__startswith="moving:"), "blocked_on"):
            only_if_blocked = Case(When(status="blocked", then=Value("move")))
            page.filter(blocked_on=mark).update(blocked_on=only_if_blocked, **read_mark(mark))


def into_text(apps, schema_editor):
    db = schema_editor.connection.alias
    jobs = apps.get_model("jobmaster", "Job").objects.using(db)
    for page in pages(jobs.filter(blocked_on__in=LIMITS)):
        page.update(blocked_on=Concat(F("blocked_on"), Value(":"), F("blocked_key")))
    schedules = apps.get_model("jobmaster", "Schedule").objects.using(db)
    for rows, column, prefix in ((jobs, "blocked_on", "moving:"), (schedules, "moving", "")):
        for page in pages(rows.filter(move_id__isnull=False)):
            for move_id, is_copy in distinct(page, "move_id", "is_copy"):
                page.filter(move_id=move_id, is_copy=is_copy).update(**{column: prefix + write_mark(move_id, is_copy)})


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("jobmaster", "0002_columns_for_state")]

    operations = [
        migrations.RunPython(into_columns, into_text, hints={"model_name": "job"}),
        AddIndexWithoutBlocking(
            "job",
            models.Index(
                condition=Q(status="blocked"),
                fields=["cluster", "blocked_on", "blocked_key", "-priority", "run_after", "id"],
                name="jobmaster_job_waitlist",
            ),
        ),
        RemoveIndexWithoutBlocking("job", "jobmaster_job_blocked"),
    ]
