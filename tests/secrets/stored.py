"""What the databases hold, as someone with a backup would see it."""

import json

from django.db import connections

from jobmaster.store.cluster import clusters

CARD = "open/sesame+4242"
OLD, NEW = "the old secret key", "the new secret key"


def every_row():
    rows = []
    for db in clusters.databases():
        with connections[db].cursor() as cursor:
            for name in connections[db].introspection.table_names(cursor):
                cursor.execute(f'SELECT * FROM "{name}"')
                rows += cursor.fetchall()
    return json.dumps(rows, default=str)


def is_stored(text="sesame"):
    return text in every_row()
