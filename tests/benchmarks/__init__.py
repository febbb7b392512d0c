"""Benchmarks, run by `python -m tests.benchmarks`. The measures package says how to add one."""
