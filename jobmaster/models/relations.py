"""The foreign keys between a cluster's rows, which respect an archive and can follow a row to another database."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import router, transaction

from jobmaster.models.django_internals import ForeignKeyWithHooks


class ClusteredKey(ForeignKeyWithHooks):
    def related_manager(self, usual: Any) -> Any:
        class RelatedManager(usual):  # type: ignore[misc]
            def add(self, *objs: Any, **options: Any) -> None:
                """Django writes through the base manager, which has no guard, so the guarded one goes first."""
                own = [obj for obj in objs if isinstance(obj, self.model)]
                with self._guarded(*own) as db:
                    rows = self.model.objects.using(db).filter(pk__in=[obj.pk for obj in own])
                    rows.update(**{self.field.name: self.instance})
                    super().add(*objs, **options)
                for obj in own:
                    obj.mark_saved([self.field.name])

            def set(self, objs: Any, **options: Any) -> None:
                with self._guarded():
                    super().set(objs, **options)

            def create(self, **fields: Any) -> Any:
                with self._guarded():
                    return super().create(**fields)

            if hasattr(usual, "clear"):

                def remove(self, *objs: Any, **options: Any) -> None:
                    with self._guarded():
                        super().remove(*objs, **options)

                def clear(self, **options: Any) -> None:
                    with self._guarded():
                        super().clear(**options)

            @contextmanager
            def _guarded(self, *objs: Any) -> Iterator[str]:
                """A savepoint, because a refusal inside Django's own would break the caller's transaction."""
                for row in (self.instance, *objs):
                    row._refuse_archived(None)
                db = router.db_for_write(self.model, instance=self.instance)
                with transaction.atomic(using=db):
                    yield db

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
