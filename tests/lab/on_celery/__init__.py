"""A project as Celery's own guide for Django lays it out. Nothing in its tasks knows of jobmaster."""

from tests.lab.on_celery.celery import app as celery_app

__all__ = ["celery_app"]
