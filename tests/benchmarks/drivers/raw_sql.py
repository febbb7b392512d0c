"""The floor: the least that a queue which keeps its rows can ask of PostgreSQL. No leases, retries or timeouts."""

import functools
import os

import psycopg

from tests.benchmarks.ledger import record_start

SCHEMA = """
    CREATE TABLE raw_job (
        id bigserial PRIMARY KEY, kind text NOT NULL, number integer NOT NULL, status text NOT NULL DEFAULT 'queued',
        created_at timestamptz NOT NULL DEFAULT now(), started_at timestamptz, finished_at timestamptz
    );
    CREATE INDEX ON raw_job (id) WHERE status = 'queued'
"""
INSERT = "WITH job AS (INSERT INTO raw_job (kind, number) VALUES (%s, %s)) SELECT pg_notify('raw_job', '')"
CLAIM = """
    UPDATE raw_job SET status = 'running', started_at = now()
    WHERE id = ANY(ARRAY(SELECT id FROM raw_job WHERE status = 'queued' ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED))
    RETURNING id, number
"""
SETTLE = "UPDATE raw_job SET status = 'succeeded', finished_at = now() WHERE id = ANY(%b::bigint[])"


@functools.cache
def connection():
    return psycopg.connect(os.environ["BENCH_DATABASE_URL"], autocommit=True)


def install():
    connection().execute(SCHEMA)


def enqueue(kind, number):
    connection().execute(INSERT, [kind, number])


def enqueue_many(kind, numbers):
    with connection().cursor().copy("COPY raw_job (kind, number) FROM STDIN") as copy:
        for number in numbers:
            copy.write_row((kind, number))
    connection().execute("NOTIFY raw_job")


def work():
    connection().execute("LISTEN raw_job")
    while True:
        while jobs := connection().execute(CLAIM).fetchall():
            for _, number in jobs:
                record_start(number)
            connection().execute(SETTLE, [[job_id for job_id, _ in jobs]])
        list(connection().notifies(timeout=1, stop_after=1))


if __name__ == "__main__":
    work()
