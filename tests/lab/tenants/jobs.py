from asgiref.sync import sync_to_async
from django.db import connection

import jobmaster
from jobmaster import job
from tests.lab.ledger import Ledger


def _note_schema(label):
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_schema")
        Ledger().write("start", label=f"{label} in {cursor.fetchone()[0]}")


@job
def look(label):
    _note_schema(label)


@job
async def look_async():
    await sync_to_async(_note_schema)("async")


@job
def wander(how):
    connection.set_schema("acme")
    if how != "without a query":
        _note_schema("wandering")
    if how == "with a reset":
        connection.cursor().execute("SET work_mem = '5MB'")


@job(unique_key="{metadata[tenant]}:{pk}")
def index(pk):
    _note_schema(f"index {pk}")


@job
def clean_up(*args, **kwargs):
    _note_schema("on_failure")


@job(max_retries=0, on_failure=clean_up)
def fail():
    raise jobmaster.Fail("no")
