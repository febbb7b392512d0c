"""Every private name of Django's that jobmaster uses outside its test helpers. Each has a test that pins it."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.fields.related_descriptors import ForwardManyToOneDescriptor, ReverseManyToOneDescriptor
from django.db.models.sql.datastructures import BaseTable

if TYPE_CHECKING:
    _ForeignKey = models.ForeignKey[Any, Any]
else:
    _ForeignKey = models.ForeignKey

# Gives a SELECT and its parameters.
Select = Callable[[BaseDatabaseWrapper], tuple[str, list[Any]]]


def chosen_database(rows: Any) -> str | None:
    """What `using()` has said. `QuerySet.db` would ask the routers."""
    return rows._db  # type: ignore[no-any-return]


def routing_hints(rows: Any) -> dict[str, Any]:
    return rows._hints  # type: ignore[no-any-return]


def is_sliced(rows: models.QuerySet[Any]) -> bool:
    return rows.query.is_sliced


def is_subquery(compiler: Any) -> bool:
    return bool(compiler.query.subquery)


def refuse_slice(rows: models.QuerySet[Any], verb: str) -> None:
    if is_sliced(rows):
        raise TypeError(f"Cannot {verb} a query once a slice has been taken.")


def forget_results(rows: models.QuerySet[Any]) -> None:
    """As Django does after `update()` and `delete()`."""
    rows._result_cache = None


def delete_in_one_statement(rows: models.QuerySet[Any]) -> None:
    rows._raw_delete(rows.db)


def write_row(row: models.Model, db: str, **options: Any) -> None:
    """Django's own saving, with its signals, past all that a model overrides."""
    models.Model.save_base(row, using=db, **options)


class SavedOnlyBySave(models.Model):
    """`loaddata` still writes rows as they are: it calls Django's own method, as `write_row` does."""

    class Meta:
        abstract = True

    def save_base(self, raw: bool = False, *args: Any, **kwargs: Any) -> None:
        self.save(*args, **kwargs)


def is_called_by(kind: type) -> bool:
    """Whether the caller was itself called by a method of such an object.

    A serializer asks a field for its value as a form does, and needs another answer.
    """
    return isinstance(sys._getframe(2).f_locals.get("self"), kind)


def quoted(db: str, template: str, values: list[Any]) -> str:
    """On PostgreSQL: the text with its values filled in."""
    return str(connections[db].ops.compose_sql(template, values))  # type: ignore[attr-defined]


def take_commit_callbacks(connection: BaseDatabaseWrapper) -> list[Callable[[], object]]:
    """Those of the open transaction, which Django then forgets."""
    entries, connection.run_on_commit = connection.run_on_commit, []
    return [entry[1] for entry in entries]


def waits_for_commit(db: str, callback: Callable[[], object]) -> bool:
    return any(entry[1] is callback for entry in connections[db].run_on_commit)


def transaction_depth(connection: BaseDatabaseWrapper) -> int:
    return len(connection.atomic_blocks)


def is_inside_a_test_case(db: str) -> bool:
    """Its transaction is never committed, and its rows are rolled back without a word."""
    blocks = connections[db].atomic_blocks
    return bool(blocks) and getattr(blocks[0], "_from_testcase", False)


def is_in_own_atomic_block(connection: BaseDatabaseWrapper) -> bool:
    """Whether the innermost is one that no test case has opened, as Django asks of a durable block."""
    return not all(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks[-1:])


def selected_names(rows: Any) -> list[str]:
    """What was given to `values()` or `values_list()`, and is "" for an expression."""
    return [name if isinstance(name, str) else "" for name in rows._fields or ()]


def is_running_tests() -> bool:
    """Whether a test runner has called `setup_test_environment()` in this process."""
    utils = sys.modules.get("django.test.utils")
    return utils is not None and hasattr(utils._TestState, "saved_data")


class _Subquery(BaseTable):
    def __init__(self, table_name: str, alias: Any, select: Select) -> None:
        super().__init__(table_name, alias)
        self._select = select

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        sql, parameters = self._select(connection)
        # Quoted as Django quotes it in the rest of the query.
        alias = super().as_sql(compiler, connection)[0].split()[-1]
        return f"({sql}) {alias}", parameters

    def relabeled_clone(self, change_map: Any) -> "_Subquery":
        return type(self)(self.table_name, change_map.get(self.table_alias, self.table_alias), self._select)


def read_from(rows: models.QuerySet[Any], select: Select) -> None:
    """Make the queryset read a SELECT in place of its table."""
    alias = rows.query.get_initial_alias()
    rows.query.alias_map[alias] = _Subquery(rows.model._meta.db_table, alias, select)


class _Forward(ForwardManyToOneDescriptor):  # type: ignore[type-arg]
    def get_object(self, instance: Any) -> Any:
        try:
            return super().get_object(instance)
        except ObjectDoesNotExist as error:
            return self.field.when_missing(instance, error)


class _Reverse(ReverseManyToOneDescriptor):  # type: ignore[type-arg]
    @cached_property
    def related_manager_cls(self) -> Any:
        return self.field.related_manager(super().related_manager_cls)  # type: ignore[attr-defined]


class ForeignKeyWithHooks(_ForeignKey):
    forward_related_accessor_class = _Forward
    related_accessor_class = _Reverse

    def when_missing(self, instance: Any, error: ObjectDoesNotExist) -> Any:
        """What the key gives if its row is not in the instance's database."""
        raise error

    def related_manager(self, usual: Any) -> Any:
        """The class of the manager at the key's other end."""
        return usual
