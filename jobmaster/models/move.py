from django.db import models

from jobmaster.ids import new_id
from jobmaster.models.fields import cluster_field


class Move(models.Model):
    """A batch of jobs or schedules on its way to another database. The row is kept at the source until it arrives."""

    # The marks of an original and of its inert copy. The move's id follows.
    OUT, IN = "out:", "in:"

    id = models.UUIDField(primary_key=True, default=new_id)
    cluster = cluster_field()
    target = cluster_field()
    target_database = models.TextField()
    model_name = models.CharField(max_length=8)
    ids = models.JSONField()
    # Those of `ids` that were deleted here, and so belong to the target. Null until that is decided, once and for all.
    departed = models.JSONField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{len(self.ids)} {self.model_name}(s) from {self.cluster} to {self.target}"
