"""One admin, the hub, for installations elsewhere, whose agents dial out to it."""
