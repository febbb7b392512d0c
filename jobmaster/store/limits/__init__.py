"""Singletons, concurrency limits and rate limits. Each key of one is a gate.

No limit is exceeded:

1. A job with a gate is claimed only under the gate's lock, after the gate's use has been counted.
2. Use is counted, and never kept. A slot's is its claimed and running jobs, and a rate's its unexpired starts.
   A suspended job counts for its singleton key too, and has no rate to pass when it resumes.
3. Such a claim must begin by its permit's deadline, or not at all. So its slot's hold, and its start in a rate, are
   written with the claim and run from that deadline. Only the worker, which knows the real start, shortens them.

No job is stranded:

4. A queued job needs nothing but its own row to be found, however it came to be queued.
5. A blocked job's gate has a row in the Waitlist table, which is written in the transaction that blocks the job.
6. Whoever blocks a job or frees room at a gate holds its lock, and admits what there is room for before committing.
   A caller's transaction may last, so it takes no lock and adds a Waitlist row instead, which waits for nobody.
   So does one that frees room and cannot get the lock soon.
7. A waitlist is looked at again when its rate opens. It is also looked at now and then while it waits for anything
   else, since an admitted job may be cancelled, or lose the workers that could run it.
8. A waitlist leaves its room unused only while one of its gate's jobs waits at the other gate that they all need.
   The claim of that job looks at it again.

Nothing deadlocks, because a transaction takes all its gates' locks in one call, and waits for no job's row after that.

Order is a matter of who is let through. A job passes its gates in the order of `keys.KINDS`, and `gates_passed` says
how far it has come. At a gate that it has passed it needs only room. At any other it also yields to the waitlist.
"""
