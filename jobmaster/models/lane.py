from django.db import models

from jobmaster import bounds
from jobmaster.models.fields import cluster_field


class Lane(models.Model):
    """An operator's word on a lane. A lane needs no row to exist."""

    cluster = cluster_field()
    name = models.CharField(max_length=bounds.SHORT_NAME_LENGTH)
    paused = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="jobmaster_lane_name")]

    def __str__(self) -> str:
        return self.name
