"""The definitions that this process has imported. A worker runs these and nothing else."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.urls import get_resolver
from django.utils.module_loading import import_string, module_has_submodule

from jobmaster.api import other_queues
from jobmaster.api.redefinition import Occasion, current_occasion, is_rebinding, is_same_function
from jobmaster.conf import get_settings

if TYPE_CHECKING:
    from jobmaster.api.definitions import JobDefinition

Definition: TypeAlias = "JobDefinition[..., ..., Any]"

# By name and by alias.
definitions: dict[str, Definition] = {}
# The fields of each schedule declared in code, by its name.
schedules: dict[str, dict[str, Any]] = {}
# What integrations have `discover` call last, to register the definitions of other libraries.
sources: list[Callable[[], None]] = []
_occasions: WeakKeyDictionary[Definition, Occasion] = WeakKeyDictionary()
# Modules that need another queue's library. Each failed import would run their first lines again.
_passed_over: set[str] = set()


def register(definition: Definition, occasion: Occasion | None = None) -> None:
    names, occasion = [definition.name, *definition.aliases], occasion or current_occasion()
    for name in names:
        if name in definitions and not _may_replace(definitions[name], definition, occasion):
            first, second = _origin(definitions[name]), _origin(definition)
            both = f"two functions made by {first}" if first == second else f"both {first} and {second}"
            raise ImproperlyConfigured(
                f"The job name {name!r} is used by {both}, so one would run in place of the other. Give each its own, "
                "with @job(name=...). A decorator below @job keeps a function's name if it uses functools.wraps."
            )
    _occasions[definition] = occasion
    definitions.update(dict.fromkeys(names, definition))


def _may_replace(earlier: Definition, later: Definition, occasion: Occasion) -> bool:
    return (
        later.func is earlier
        or is_same_function(earlier.func, later.func)
        or occasion.repeats(_occasions.get(earlier, occasion))
        or (occasion.module is None and is_rebinding(earlier, later.func))
    )


def _origin(definition: Definition) -> str:
    func = inspect.unwrap(definition.func)
    return f"{func.__module__}.{func.__qualname__} (line {func.__code__.co_firstlineno})"


def import_job_modules() -> None:
    for app in apps.get_app_configs():
        for name in ("jobs", "tasks"):
            if (module := f"{app.name}.{name}") not in _passed_over and module_has_submodule(app.module, name):
                _import_unless_for_another_queue(module)
    for module in get_settings().imports:
        try:
            import_module(module)
        except ImportError as error:
            raise ImproperlyConfigured(f"JOBMASTER['IMPORTS']: cannot import {module!r}: {error}") from error


def _import_unless_for_another_queue(module: str) -> None:
    try:
        import_module(module)
    except (ImportError, ImproperlyConfigured) as error:
        if not (library := other_queues.absent_library(error)):
            raise
        _passed_over.add(module)
        other_queues.warn_once(module, library)
        # A task from before the failing line would run without the rest of its module.
        for name in [name for name, definition in definitions.items() if definition.func.__module__ == module]:
            del definitions[name]


def task_backends() -> dict[str, type]:
    """The classes in TASKS, by alias, less those whose library is not installed."""
    classes = {}
    for alias, path in other_queues.backend_paths().items():
        try:
            classes[alias] = import_string(path)
        except (ImportError, ImproperlyConfigured) as error:
            if not (library := other_queues.absent_library(error)):
                raise
            other_queues.warn_once(f"TASKS[{alias!r}]", library)
    return classes


def discover() -> None:
    """Import every place where a definition may be."""
    import_job_modules()
    if getattr(settings, "ROOT_URLCONF", None):
        get_resolver().url_patterns  # noqa: B018
    for backend in set(task_backends().values()):
        if hasattr(backend, "register_imported_tasks"):
            backend.register_imported_tasks()
    for source in sources:
        source()
