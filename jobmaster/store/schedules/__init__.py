"""Schedules. A cursor advances in the transaction that writes its jobs, so an instant gives at most one job."""
