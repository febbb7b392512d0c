from django.dispatch import Signal

# Sent with `name` and `metadata` once for each call that enqueues. Receivers may add to `metadata`.
before_enqueue = Signal()
