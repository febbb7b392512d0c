"""Celery stores states for ids that never get a job, so these tables know nothing of jobs. Times are Unix seconds."""

from django.db import models


class Entry(models.Model):
    """A task's state, a saved group, or the mark of a task that was revoked or has sent what follows it."""

    key = models.BinaryField(primary_key=True)
    value = models.BinaryField()
    # A success is never overwritten.
    is_final = models.BooleanField(default=False)
    # The value is the key of another entry, which stands for this one.
    is_alias = models.BooleanField(default=False)
    stored_at = models.FloatField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return bytes(self.key).decode(errors="replace")


class Chord(models.Model):
    key = models.BinaryField(primary_key=True)
    # Celery says it just before it sends the last member.
    size = models.IntegerField(null=True)
    added = models.IntegerField(default=0)
    returned = models.IntegerField(default=0)
    is_finished = models.BooleanField(default=False)
    stored_at = models.FloatField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return bytes(self.key).decode(errors="replace")


class ChordPart(models.Model):
    """What a member returned, or how the members are nested, until its chord is finished."""

    chord = models.ForeignKey(Chord, models.DO_NOTHING, "+", db_constraint=False, db_index=False)
    task_id = models.TextField()
    position = models.IntegerField(null=True)
    value = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["chord", "task_id"], name="jobmaster_celery_part_once")]

    def __str__(self) -> str:
        return self.task_id
