from django.db import models


class AppliedChange(models.Model):
    """At an agent: a change that a hub asked for. It commits with the change, so that none is made twice."""

    id = models.UUIDField(primary_key=True, editable=False)
    answer = models.JSONField()
    keep_until = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"change {self.id}"
