"""The read layer of the admin, the command and the agent. Nothing here writes."""
