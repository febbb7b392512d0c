"""Transactions, time, hints and paging. What differs between PostgreSQL and SQLite stays inside this package."""
