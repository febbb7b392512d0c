"""The worker: a supervisor that talks to the database and runs no job code, and runners that do nothing else."""
