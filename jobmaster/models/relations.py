"""The foreign keys between a cluster's rows, which respect an archive and can follow a row to another database."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import models
from django.db.models.fields.related_descriptors import ForwardManyToOneDescriptor, ReverseManyToOneDescriptor

if TYPE_CHECKING:
    _ForeignKey = models.ForeignKey[Any, Any]
else:
    _ForeignKey = models.ForeignKey


class _GuardedRows(ReverseManyToOneDescriptor):  # type: ignore[type-arg]
    @cached_property
    def related_manager_cls(self) -> Any:
        usual: Any = super().related_manager_cls

        class RelatedManager(usual):  # type: ignore[misc]
            def add(self, *objs: Any, **options: Any) -> None:
                """Django writes through the base manager, which has no guard."""
                self._refuse_archived(*objs)
                super().add(*objs, **options)

            def set(self, objs: Any, **options: Any) -> None:
                """Checked beforehand, because an error inside Django's own would break the caller's transaction."""
                objs = tuple(objs)
                self._refuse_archived(*objs)
                super().set(objs, **options)

            def create(self, **fields: Any) -> Any:
                self._refuse_archived()
                return super().create(**fields)

            def _refuse_archived(self, *objs: Any) -> None:
                for row in (self.instance, *(obj for obj in objs if isinstance(obj, self.model))):
                    row._refuse_archived(None)

        return RelatedManager


class ClusteredKey(_ForeignKey):
    related_accessor_class = _GuardedRows

    def deconstruct(self) -> Any:
        """To a migration it is a plain foreign key."""
        name, _, args, options = super().deconstruct()
        return name, "django.db.models.ForeignKey", args, options


class _ScheduleAnywhere(ForwardManyToOneDescriptor):  # type: ignore[type-arg]
    def get_object(self, instance: Any) -> Any:
        from jobmaster.store.cluster import lookup

        try:
            return super().get_object(instance)
        except ObjectDoesNotExist:
            return lookup.find_schedule(instance.schedule_id)


class ScheduleKey(ClusteredKey):
    """A job and its schedule are migrated and archived apart. None if the schedule is in no database."""

    forward_related_accessor_class = _ScheduleAnywhere
