"""Everything that can happen to a job or a schedule, one concern a module.

No statement here waits for a job's row on a worker's or coordinator's behalf: rows are taken with SKIP LOCKED, and what
was locked is tried again later. So a long transaction elsewhere delays only the rows that it holds.
"""
