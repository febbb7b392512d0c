"""What runs in child processes. It knows nothing of the supervisor but the protocol."""
