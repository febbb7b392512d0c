import ast
import inspect
from pathlib import Path

from celery import _state, signals
from celery.app import trace
from celery.backends.base import KeyValueStoreBackend
from celery.result import AsyncResult
from kombu.transport import virtual

import jobmaster

PACKAGE = Path(jobmaster.__file__).parent
INTEGRATION = PACKAGE / "integrations" / "celery"
# Each owner, with the first parameters of its private names.
PINNED = [
    (_state, {"_get_active_apps": [], "get_current_app": [], "_set_task_join_will_block": ["blocks"]}),
    (trace, {"_install_stack_protection": []}),
    (signals.worker_init, {"_live_receivers": ["sender"]}),
    (_state.current_app, {"_after_fork": []}),
    (AsyncResult, {"_maybe_set_cache": ["self", "meta"]}),
    (virtual.Channel, {"_lookup": ["self", "exchange", "routing_key"], "_get": ["self", "queue"]}),
    (
        KeyValueStoreBackend,
        {
            "_call_task_errbacks": ["self", "request", "exc", "traceback"],
            "_store_result": ["self", "task_id", "result", "state", "traceback", "request"],
            "_get_result_meta": ["self", "result", "state", "traceback", "request"],
        },
    ),
]


def private_names_in(path):
    """Those that it reads from something else."""
    nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)]
    foreign = (node.attr for node in nodes if getattr(node.value, "id", None) != "self")
    return {name for name in foreign if name.startswith("_") and not name.startswith("__")} - {"_state", "_meta"}


def test_each_private_name_is_what_it_was():
    for owner, names in PINNED:
        for name, parameters in names.items():
            assert list(inspect.signature(getattr(owner, name)).parameters)[: len(parameters)] == parameters, name


def test_one_file_has_them_all():
    found = {path.name: names for path in INTEGRATION.glob("*.py") if (names := private_names_in(path))}
    assert list(found) == ["celery_internals.py"]
    assert found["celery_internals.py"] <= {name for _, names in PINNED for name in names}


def test_the_core_imports_nothing_of_celerys():
    for path in set(PACKAGE.rglob("*.py")) - set(INTEGRATION.rglob("*.py")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not {"celery", "kombu"} & set(ast.unparse(node).replace(".", " ").split()), path
