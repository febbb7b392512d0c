"""The steps of the job that is running: giving back those that are stored, running the others, and suspending."""
