"""One module a queue, imported only in that queue's own processes.

Each has enqueue(kind, number) and enqueue_many(kind, numbers), where kind is "noop" or, under Django, "write".
A queue that has no Django app also has install(), and works when its module is run.
"""
