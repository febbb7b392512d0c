"""The supervisor's side of the store. Statements run on threads of their own; the main thread never waits for one."""
