"""A backend for `django.tasks`. Importable before the app registry is ready, as a task's module may be."""

from jobmaster.backend.task_backend import JobMasterBackend

__all__ = ["JobMasterBackend"]
