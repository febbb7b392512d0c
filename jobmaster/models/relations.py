"""The foreign keys between a cluster's rows, which respect an archive and can follow a row to another database."""

from typing import Any

from django.core.exceptions import ObjectDoesNotExist

from jobmaster.models.django_internals import ForeignKeyWithHooks


class ClusteredKey(ForeignKeyWithHooks):
    def related_manager(self, usual: Any) -> Any:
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

    def deconstruct(self) -> Any:
        """To a migration it is a plain foreign key."""
        name, _, args, options = super().deconstruct()
        return name, "django.db.models.ForeignKey", args, options


class ScheduleKey(ClusteredKey):
    """A job and its schedule are migrated and archived apart. None if the schedule is in no database."""

    def when_missing(self, instance: Any, error: ObjectDoesNotExist) -> Any:
        from jobmaster.store.cluster import lookup

        return lookup.find_schedule(instance.schedule_id)
