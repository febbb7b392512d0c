"""The agent's side: a process that dials out, and serves what the hub asks under its own rules."""
