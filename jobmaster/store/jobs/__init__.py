"""All that can happen to a job: enqueue, promote, claim, start, progress, settle, finish, recover and operations.

A job that a worker has claimed changes only under its claim's token, or under its row's lock with the token removed.
"""
