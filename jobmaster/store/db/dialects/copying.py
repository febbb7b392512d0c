"""Copying rows to another database.

Between two of PostgreSQL they travel as JSON that Python never parses, and columns are matched by name. Not by COPY:
no time limit would end the transaction of a client that froze in the middle of one.
"""

from typing import Any

from django.db import connections
from django.db.models import QuerySet, TextField
from django.db.models.expressions import RawSQL

from jobmaster.store.db import dialects
from jobmaster.store.db.transactions import table


def copy_rows(rows: QuerySet[Any], db: str, **changes: Any) -> None:
    """Insert them in their order, with `changes` by column. An id that a database has counted out is given anew."""
    meta = rows.model._meta
    if not (dialects.of(rows.db).has_job_statements and dialects.of(db).has_job_statements):
        copies = list(rows.all())
        for copy in copies:
            vars(copy).update(changes | ({"id": None} if meta.auto_field else {}))
        table(rows.model, db).bulk_create(copies)
    elif texts := list(rows.values_list(RawSQL(f"row_to_json({meta.db_table})::text", [], TextField()), flat=True)):
        same = [f'"{one.column}"' for one in meta.fields if one is not meta.auto_field and one.column not in changes]
        with connections[db].cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {meta.db_table} ({', '.join([*same, *changes])}) "
                f"SELECT {', '.join(same + ['%s'] * len(changes))} "
                f"FROM json_populate_recordset(NULL::{meta.db_table}, %s::json)",
                [*changes.values(), f"[{','.join(texts)}]"],
            )
