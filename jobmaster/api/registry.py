"""The definitions that this process has imported. A worker runs these and nothing else."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.urls import get_resolver
from django.utils.module_loading import autodiscover_modules, import_string

from jobmaster.conf import get_settings

if TYPE_CHECKING:
    from jobmaster.api.definitions import JobDefinition

Definition: TypeAlias = "JobDefinition[..., ..., Any]"

# By name and by alias.
definitions: dict[str, Definition] = {}
# The fields of each schedule declared in code, by its name.
schedules: dict[str, dict[str, Any]] = {}


def register(definition: Definition) -> None:
    names = [definition.name, *definition.aliases]
    for name in names:
        # The same function may come again, when its module is reloaded.
        if name in definitions and _origin(definitions[name]) != _origin(definition):
            raise ImproperlyConfigured(
                f"The job name {name!r} is used by both {_origin(definitions[name])} and {_origin(definition)}."
            )
    definitions.update(dict.fromkeys(names, definition))


def _origin(definition: Definition) -> str:
    return f"{definition.func.__module__}.{definition.func.__qualname__}"


def import_job_modules() -> None:
    autodiscover_modules("jobs", "tasks")
    for module in get_settings().imports:
        try:
            import_module(module)
        except ImportError as error:
            raise ImproperlyConfigured(f"JOBMASTER['IMPORTS']: cannot import {module!r}: {error}") from error


def discover() -> None:
    """Import every place where a definition may be."""
    import_job_modules()
    if getattr(settings, "ROOT_URLCONF", None):
        get_resolver().url_patterns  # noqa: B018
    for backend in {import_string(params["BACKEND"]) for params in getattr(settings, "TASKS", {}).values()}:
        if hasattr(backend, "register_imported_tasks"):
            backend.register_imported_tasks()
