"""Runners that have many jobs at once: as coroutines on one loop, or on a thread each."""
