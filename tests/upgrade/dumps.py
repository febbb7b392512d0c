"""jobmaster's tables as SQL, by the database's own driver and no model."""

import re
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, timedelta

import psycopg

TABLES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'jobmaster_*' ORDER BY 1",
    "postgresql": "SELECT tablename FROM pg_tables WHERE tablename ~ '^jobmaster_' ORDER BY 1",
}
LITERAL = {"sqlite": 'quote("{}")', "postgresql": 'quote_nullable("{}"::text)'}
SCHEMA = {
    "sqlite": "SELECT sql FROM sqlite_master WHERE tbl_name GLOB 'jobmaster_*' AND sql IS NOT NULL",
    "postgresql": """
        SELECT concat_ws(' ', table_name, ordinal_position, column_name, udt_name, character_maximum_length,
            collation_name, 'null:', is_nullable, 'default:', column_default, 'identity:', identity_generation)
        FROM information_schema.columns WHERE table_name ~ '^jobmaster_'
        UNION ALL SELECT indexdef FROM pg_indexes WHERE tablename ~ '^jobmaster_'
        UNION ALL SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid))
        FROM pg_constraint WHERE conrelid::regclass::text ~ '^jobmaster_'
    """,
}
# The day of a time. Those in payloads are older than 2020, and so are not matched.
DAY = re.compile(r"\b(?:20[2-9]\d|2[1-9]\d\d)-\d\d-\d\d(?=[T ]\d\d:\d\d)")


def vendor(database):
    return "sqlite" if "sqlite" in database["ENGINE"] else "postgresql"


@contextmanager
def connect(database):
    """`database` is an entry of DATABASES."""
    if vendor(database) == "sqlite":
        connection = sqlite3.connect(database["NAME"], isolation_level=None)
    else:
        place = {"host": database["HOST"], "port": database["PORT"], "user": database["USER"]}
        connection = psycopg.connect(dbname=database["NAME"], autocommit=True, options="-c timezone=UTC", **place)
    with closing(connection):
        yield connection


def schema(database):
    with connect(database) as connection:
        lines = [line for (line,) in connection.execute(SCHEMA[vendor(database)])]
    # On SQLite, Django 6.1 spells an index's condition `"flag" = 1`, where 5.2 has `"flag"`.
    return sorted(re.sub(r'(WHERE "\w+") = 1$', r"\1", line) for line in lines)


def dump_rows(database):
    kind, statements = vendor(database), []
    with connect(database) as connection:
        sources = {table: table for (table,) in connection.execute(TABLES[kind]).fetchall()}
        sources["django_migrations"] = "django_migrations WHERE app = 'jobmaster'"
        for table, source in sources.items():
            columns = [column[0] for column in connection.execute(f"SELECT * FROM {table} LIMIT 0").description]
            literals = ", ".join(map(LITERAL[kind].format, columns))
            if rows := connection.execute(f'SELECT {literals} FROM {source} ORDER BY "{columns[0]}"').fetchall():
                names = ",".join(f'"{column}"' for column in columns)
                values = ",\n".join(f"({','.join(row)})" for row in rows)
                statements.append(f"INSERT INTO {table} ({names}) VALUES\n{values};\n")
        if kind == "postgresql":
            used = "SELECT sequencename, last_value FROM pg_sequences WHERE sequencename ~ '^(jobmaster|django_migr)'"
            statements += [f"SELECT setval('{name}', {last});\n" for name, last in connection.execute(used) if last]
    return "".join(statements)


def load(database, script):
    with connect(database) as connection:
        if vendor(database) == "sqlite":
            connection.executescript(f"BEGIN;\n{script}\nCOMMIT;")
        else:
            connection.execute(script)


def days_to_shift(written_at):
    """So that the data is between one and two days old, whenever it is loaded.

    By then every lease and every hour's wait is over, and no month's wait is. Whole days keep a cron on its instants.
    """
    return (datetime.now(UTC) - written_at).days - 1


def shifted(text, days):
    return DAY.sub(lambda day: str(date.fromisoformat(day[0]) + timedelta(days)), text)
