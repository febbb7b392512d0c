from django.db import models


class Note(models.Model):
    text = models.TextField()

    def __str__(self):
        return self.text


class Receipt(models.Model):
    """Outlives its job and its schedule."""

    job = models.ForeignKey("jobmaster.Job", models.SET_NULL, null=True)
    schedule = models.ForeignKey("jobmaster.Schedule", models.SET_NULL, null=True)

    def __str__(self):
        return f"receipt of {self.job_id}"


class Invoice(models.Model):
    """Django would delete it with its job or its schedule. Its relations are hidden ones."""

    job = models.ForeignKey("jobmaster.Job", models.CASCADE, "+", null=True)
    schedule = models.ForeignKey("jobmaster.Schedule", models.CASCADE, "+", null=True)

    def __str__(self):
        return f"invoice of {self.job_id}"
