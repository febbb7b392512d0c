"""Instances that remember what they read, so that saving a stale one writes what was changed and nothing else."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self, TypeVar

from django.db import models, router, transaction

from jobmaster.api.frames import hiding_arguments
from jobmaster.exceptions import InvalidTransition
from jobmaster.models.django_internals import SavedOnlyBySave, write_row

Row = TypeVar("Row", bound="Tracked")
# Values by their fields' `attname`.
Values = dict[str, Any]
_CONTAINERS = (dict, list)


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value


def is_same(first: Any, second: Any) -> bool:
    """Within JSON stricter than ==, to which 1 is True."""
    return _is_same_json(first, second) if type(first) in _CONTAINERS else bool(first == second)


def _is_same_json(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same_json(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same_json, first, second))
    return repr(first) == repr(second)


def _merged(read: dict[str, Any], own: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in stored.items() if key in own or key not in read}
    return kept | {key: value for key, value in own.items() if key not in read or not _is_same_json(read[key], value)}


class Tracked(SavedOnlyBySave):
    # Says what to do instead, on a model whose fields all belong to the store.
    READ_ONLY: ClassVar[str] = ""
    # The fields that can be changed in place, and so need a copy.
    JSON_FIELDS: ClassVar[tuple[str, ...]] = ()

    # Replaced and never changed, because copies of an instance share it.
    _as_read: Mapping[str, Any] = {}

    class Meta:
        abstract = True

    @hiding_arguments
    def save(
        self,
        force_insert: Any = False,
        force_update: bool = False,
        using: str | None = None,
        update_fields: Iterable[str] | None = None,
    ) -> None:
        named = None if update_fields is None else self.attnames(update_fields)
        if named == []:
            return
        if self.is_new and (named or force_update):
            # Django's way to write some fields of a row without reading it.
            self._state.adding, self._as_read = False, {}
        self._store(using, named, is_new=bool(force_insert) or self.is_new)

    def _store(self, using: str | None, named: list[str] | None, *, is_new: bool) -> None:
        db, changed = using or router.db_for_write(type(self), instance=self), self.changed_fields()
        if not is_new and self.READ_ONLY:
            self.refuse_changes([name for name in changed if named is None or name in named])
        elif is_new or named or changed:
            # A savepoint, so that an error leaves the caller's transaction usable.
            with transaction.atomic(using=db):
                write_row(self, db, force_insert=is_new, update_fields=None if is_new else named or changed)
            self.mark_saved(named)

    @classmethod
    def from_db(cls, db: Any, field_names: Any, values: Any, **options: Any) -> Self:
        row = super().from_db(db, field_names, values, **options)
        read = vars(row).copy()
        del read["_state"]
        for name in cls.JSON_FIELDS:
            if type(value := read.get(name)) in _CONTAINERS:
                read[name] = _copied(value) if value else type(value)()
        row._as_read = read
        return row

    def refresh_from_db(self, using: str | None = None, fields: Any = None, from_queryset: Any = None) -> None:
        fields = None if fields is None else list(fields)
        super().refresh_from_db(using, fields, from_queryset)
        own = self._meta.concrete_fields
        self.mark_saved(one.attname for one in own if fields is None or one.name in fields or one.attname in fields)

    @classmethod
    def attnames(cls, names: Iterable[str] | None = None) -> list[str]:
        """Of these fields, or of all."""
        known = {name: field.attname for field in cls._meta.concrete_fields for name in (field.name, field.attname)}
        try:
            return list(dict.fromkeys(known.values() if names is None else (known[name] for name in names)))
        except KeyError as error:
            raise ValueError(f"{cls.__name__} has no field {error}.") from None

    @classmethod
    def refuse_changes(cls, names: list[str]) -> None:
        if names and cls.READ_ONLY:
            raise InvalidTransition(f"{cls.__name__}.{names[0]} cannot be changed. {cls.READ_ONLY}")

    @property
    def is_new(self) -> bool:
        """Also a copy, which is an instance that was read and then given another key."""
        return self._state.adding or self.pk is None or self._as_read.get(self._meta.pk.attname, self.pk) != self.pk

    @property
    def was_read(self) -> bool:
        return bool(self._as_read)

    def mark_saved(self, names: Iterable[str] | None = None) -> None:
        own = vars(self)
        self._as_read = {**self._as_read, **{name: _copied(own[name]) for name in self.attnames(names) if name in own}}

    def changed_fields(self) -> list[str]:
        own, read = vars(self), self._as_read
        loaded = (name for name in self.attnames() if name in own)
        return [name for name in loaded if name not in read or not is_same(read[name], own[name])]

    def changes_to(self, stored: Self, named: list[str] | None = None) -> Values:
        """What saving this instance would alter in the row as it is now. Metadata is changed key by key."""
        changes = {name: getattr(self, name) for name in (self.changed_fields() if named is None else named)}
        if "metadata" in changes:
            versions = self._as_read.get("metadata"), changes["metadata"], vars(stored)["metadata"]
            if all(type(version) is dict for version in versions):
                changes["metadata"] = _merged(*versions)  # type: ignore[arg-type]
        return {name: value for name, value in changes.items() if not is_same(getattr(stored, name), value)}

    def assign(self, values: Values) -> None:
        """A list or a dict that is right already stays, since the caller may hold it."""
        for name, value in values.items():
            if type(value) not in _CONTAINERS or not is_same(value, vars(self).get(name)):
                setattr(self, name, _copied(value))

    def take_from(self, stored: Self, names: Iterable[str]) -> None:
        values = {name: getattr(stored, name) for name in names}
        self.assign(values)
        self.mark_saved(values)


class TrackedQuerySet(models.QuerySet[Row]):
    """A refusal inside one of Django's own loops would break the caller's transaction, so each has a savepoint."""

    def update(self, **kwargs: Any) -> int:
        self.model.refuse_changes(list(kwargs))
        return super().update(**kwargs)

    def bulk_update(self, objs: Iterable[Row], fields: Iterable[str], batch_size: int | None = None) -> int:
        from jobmaster.store.cluster import clusters

        objs, fields, db = list(objs), list(fields), clusters.write_database(self)
        with transaction.atomic(using=db):
            count = super(TrackedQuerySet, self.using(db)).bulk_update(objs, fields, batch_size)
        for row in objs:
            row.mark_saved(fields)
        return count

    @hiding_arguments
    def bulk_create(
        self,
        objs: Iterable[Row],
        batch_size: int | None = None,
        ignore_conflicts: bool = False,
        update_conflicts: bool = False,
        update_fields: Any = None,
        unique_fields: Any = None,
    ) -> list[Row]:
        from jobmaster.store.cluster import clusters

        objs, db = list(objs), clusters.write_database(self)
        self._check_new(objs, db, self.model.attnames(update_fields or ()) if update_conflicts else [])
        with transaction.atomic(using=db):
            super(TrackedQuerySet, self.using(db)).bulk_create(
                objs, batch_size, ignore_conflicts, update_conflicts, update_fields, unique_fields
            )
        for row in objs:
            row.mark_saved()
        return objs

    def _check_new(self, rows: list[Row], db: str, overwritten: list[str]) -> None:
        """`overwritten` are the fields that would be written to a row which is there already."""
        self.model.refuse_changes(overwritten)


def evaluated(rows: models.QuerySet[Any], values: Values) -> dict[Any, Values]:
    """What `rows.update(**values)` would write, by primary key."""
    expressions = {
        name: models.ExpressionWrapper(value, output_field=rows.model._meta.get_field(name))
        for name, value in values.items()
        if hasattr(value, "resolve_expression")
    }
    found = rows.order_by().values_list("pk", *expressions.values())
    return {pk: values | dict(zip(expressions, results, strict=True)) for pk, *results in found}
