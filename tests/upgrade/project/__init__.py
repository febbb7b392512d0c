"""The project that is upgraded. It runs on the released code and on today's, so it uses only what is public.

It shares nothing with the other tests, because the stored data names its jobs, clusters and schedules.
"""
