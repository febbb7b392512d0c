from django.dispatch import Signal

# Sent with `name` and `metadata` once for each call that enqueues. Receivers may add to `metadata`.
before_enqueue = Signal()

# In the job's process, for each attempt. The sender is the job's definition. Sent with `context`.
job_started = Signal()
# The same, and also with `outcome` and `exception`.
job_finished = Signal()

# In each process that runs jobs: after the fork, and before any exit that is not a kill.
process_started = Signal()
process_stopping = Signal()
