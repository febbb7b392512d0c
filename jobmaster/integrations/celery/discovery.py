"""Finding the project's Celery apps and their tasks."""

import sys
from typing import Any
from weakref import WeakSet

from celery import Task, current_app, signals
from django.core.exceptions import ImproperlyConfigured

from jobmaster.api import registry
from jobmaster.integrations.celery import celery_internals
from jobmaster.integrations.celery.beat import entries
from jobmaster.integrations.celery.definitions import TaskDefinition

_imported: WeakSet[Any] = WeakSet()


def celery_apps() -> list[Any]:
    """Those whose broker is jobmaster, the current one first."""
    ours = filter(_is_ours, celery_internals.every_app())
    return sorted(ours, key=lambda app: (app != current_app, str(app.main)))


def _is_ours(app: Any) -> bool:
    return str(app.conf.broker_write_url).startswith("jobmaster:")


def discover() -> None:
    from jobmaster.integrations.celery.aborts import report_abort

    registry.definitions[report_abort.name] = report_abort
    apps = celery_apps()
    for app in apps:
        if app not in _imported:
            _import_tasks(app)
            _imported.add(app)
    for task in {name: task for app in reversed(apps) for name, task in app.tasks.items()}.values():
        _register(task)
    entries.declare(apps)


def _import_tasks(app: Any) -> None:
    """What `autodiscover_tasks()`, `imports` and `include` name."""
    for error in celery_internals.send_past_the_fixup(signals.import_modules, app):
        raise error
    for module in app.loader.default_modules:
        app.loader.import_task_module(module)
    app.finalize(auto=True)


def _original(task: Any) -> Any:
    """Every app gets a copy of the others' tasks, but the settings that hold are those of the app that defined it."""
    defined = getattr(sys.modules.get(task.__module__), task.__name__, None)
    if isinstance(defined, Task) and defined.name == task.name and _is_ours(defined.app):
        return defined.app.tasks.get(task.name, task)
    return task


def _register(task: Any) -> TaskDefinition:
    task = _original(task)
    known = registry.definitions.get(task.name)
    if isinstance(known, TaskDefinition) and known.task is task:
        return known
    if known and not isinstance(known, TaskDefinition):
        raise ImproperlyConfigured(
            f"The name {task.name!r} is that of both a Celery task and a job, so one would run in place of the other."
        )
    definition = TaskDefinition(task)
    registry.definitions.update(dict.fromkeys([definition.name, *definition.aliases], definition))
    return definition


def find(name: str) -> TaskDefinition | None:
    """Among the tasks that this process has imported."""
    if isinstance(known := registry.definitions.get(name), TaskDefinition):
        return known
    return next((_register(app.tasks[name]) for app in celery_apps() if name in app.tasks), None)


def app_of(definition: TaskDefinition | None) -> Any:
    return definition.task.app if definition else next(iter(celery_apps()), current_app)
