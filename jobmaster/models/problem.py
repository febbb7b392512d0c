from django.db import models

from jobmaster.models.fields import cluster_field


class Problem(models.Model):
    """Why a coordinator's duty is failing, kept for health until the duty works again."""

    cluster = cluster_field()
    duty = models.CharField(max_length=50)
    message = models.TextField()
    seen_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["cluster", "duty"], name="jobmaster_problem_duty")]

    def __str__(self) -> str:
        return f"{self.duty}: {self.message}"
