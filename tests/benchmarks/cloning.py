"""Fills the job table faster than the API can, by copying one row that the API made."""

from datetime import timedelta

from tests.benchmarks.site import Site

BATCH = 250_000
COLUMNS = """
    SELECT quote_ident(column_name), data_type FROM information_schema.columns
    WHERE table_name = 'jobmaster_job' AND is_generated = 'NEVER' AND is_identity = 'NO'
"""
# Laid out as a version 7 UUID: the copy's creation time in milliseconds, then random digits.
ID = """(
    lpad(to_hex((extract(epoch FROM created_at - age) * 1000)::bigint), 12, '0')
    || '7' || substr(gen_random_uuid()::text, 16)
)::uuid"""


def clone_job(site: Site, job_id: str, count: int, *, over: timedelta, **overrides: str) -> None:
    """Add copies of a job, oldest first, with all their times moved back evenly by up to `over`.

    An override is a column's SQL expression. It may use the original's columns, and n, which counts from 1.
    """
    with site.connect() as connection:
        values = {
            column: f"{column} - age" if data_type == "timestamp with time zone" else column
            for column, data_type in connection.execute(COLUMNS)
        }
        values |= {"id": ID} | {column: value.replace("%", "%%") for column, value in overrides.items()}
        statement = f"""
            INSERT INTO jobmaster_job ({", ".join(values)})
            SELECT {", ".join(values.values())}
            FROM (SELECT n, %(over)s * (1 - (n - 1) / %(count)s::float) AS age
                  FROM generate_series(%(first)s::integer, %(last)s::integer) AS n) AS copies, jobmaster_job
            WHERE id = %(id)s
        """
        for first in range(1, count + 1, BATCH):
            last = min(first + BATCH - 1, count)
            parameters = {"id": job_id, "over": over, "count": count, "first": first, "last": last}
            if connection.execute(statement, parameters).rowcount == 0:
                raise LookupError(f"There is no job {job_id} to copy.")
