"""The steps of jobs, and the signals that are sent to them.

A step is written only under its job's row lock, by the job's current claim. So whoever takes the job over, or moves it,
sees every step that will ever be stored for the claims before. A signal is written under the same lock.
"""
