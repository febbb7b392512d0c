from django.db import models

from jobmaster import bounds
from jobmaster.models.fields import payload_field


class PublishedJob(models.Model):
    """A definition as a worker last described it, for processes without its code. An alias has a row too."""

    name = models.CharField(primary_key=True, max_length=bounds.NAME_LENGTH)
    canonical_name = models.CharField(max_length=bounds.NAME_LENGTH)
    options = models.JSONField()
    parameters = payload_field()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
